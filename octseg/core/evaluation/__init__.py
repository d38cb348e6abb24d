"""Segmentation metrics, confidence intervals and comparisons of methods."""
