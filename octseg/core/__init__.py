"""Everything that works for any method and any backbone."""
