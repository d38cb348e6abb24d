"""Volumes, thickness maps and regional measurements from masks and boundaries."""
