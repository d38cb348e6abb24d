"""Segmentation networks, one family per file."""
