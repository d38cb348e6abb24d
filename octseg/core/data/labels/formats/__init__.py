"""Parsers for the file formats of annotation tools."""
