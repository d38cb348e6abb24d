"""Device selection, distributed ranks, atomic writes, signals and progress reporting."""
