"""The `Backbone` base class, and the `Network` wrapper that runs it."""
