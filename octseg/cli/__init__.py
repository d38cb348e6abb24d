"""The command-line interface: one module per command, each a thin wrapper around the public API."""
