"""File discovery, scan and mask pairing, patients and splits."""
