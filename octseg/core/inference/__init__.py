"""Stored models and prediction."""
