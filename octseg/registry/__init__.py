"""Hook specifications, entry-point discovery and the plugin manager of a run."""
