"""Uncertainty estimators, one per file."""
