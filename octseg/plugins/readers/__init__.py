"""File readers, one format per file."""
