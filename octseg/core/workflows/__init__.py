"""One end-to-end workflow per command. The CLI and the Python API both call these."""
