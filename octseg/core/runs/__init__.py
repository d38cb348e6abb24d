"""The run directory: lock, checkpoint, model file, logs and provenance."""
