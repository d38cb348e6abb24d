"""Scans, labels, manifests, splits, the cache and the synthetic phantom."""
