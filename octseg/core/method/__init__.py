"""Base classes, hooks, step types and losses for method and estimator plugins."""
