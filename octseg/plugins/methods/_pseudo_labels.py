"""Confidence thresholding of pseudo-labels, for FixMatch and UniMatch."""

from torch import Tensor

from octseg import IGNORE, Target, Uncertainty


def select_confident_labels(target: Target, uncertainty: Uncertainty, valid: Tensor, threshold: float) -> Tensor:
    """Return the (N, H, W) argmax of `target` where `valid` and its confidence >= `threshold`, else `IGNORE`."""
    max_uncertainty = (1 - threshold) / (1 - 1 / target.classes)  # as a fraction of `uncertainty.bound`
    return target.probabilities.max(1).indices.where(valid & (uncertainty.share <= max_uncertainty), IGNORE)
