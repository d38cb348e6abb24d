"""Built-in components. They are registered as entry points and use only the public API."""
