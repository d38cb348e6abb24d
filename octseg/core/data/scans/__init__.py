"""The `Scan` type, scan file I/O, size limits, reader selection and the scan cache."""
