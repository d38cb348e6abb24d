"""Geometric, intensity and mixing transforms that run on the device."""
