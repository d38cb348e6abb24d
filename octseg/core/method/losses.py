"""Losses on float32 logits (N, C, H, W) and labels (N, H, W). Each is 0 if every pixel is ignored."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from octseg.configs.settings import LossSettings
from octseg.core.data.labels.classes import IGNORE


def masked_mean(values: Tensor, weights: Tensor, dim: tuple[int, ...] | None = None) -> Tensor:
    """Return the mean of `values` over `dim` (default: all), weighted by a mask or `weights` of the same shape."""
    if torch.broadcast_shapes(values.shape, weights.shape) != weights.shape:  # broadcasting would scale the mean
        raise ValueError(
            f"masked_mean needs equal shapes, but `values` is {tuple(values.shape)} "
            f"and `weights` is {tuple(weights.shape)}"
        )
    weights = weights.to(values.dtype)
    weight_sum = weights.sum(dim)
    return (values * weights).sum(dim) / torch.where(weight_sum > 0, weight_sum, 1)


def cross_entropy(logits: Tensor, labels: Tensor, class_weights: Tensor | None = None) -> Tensor:
    """Return the mean cross-entropy over the pixels whose label is not `IGNORE`."""
    losses = functional.cross_entropy(logits, labels, ignore_index=IGNORE, reduction="none")
    valid = labels != IGNORE
    return masked_mean(losses, valid if class_weights is None else valid * class_weights[labels * valid])


def dice_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Return 1 - (2 |P Y| + 1) / (|P| + |Y| + 1), pooled over the batch and averaged over all classes."""
    one_hot = (labels[:, None] == torch.arange(logits.shape[1], device=labels.device)[:, None, None]).to(logits.dtype)
    probabilities = logits.softmax(1) * (labels != IGNORE)[:, None]
    intersection, predicted_area, true_area = (
        x.sum((0, 2, 3)) for x in (probabilities * one_hot, probabilities, one_hot)
    )
    return 1 - ((2 * intersection + 1) / (predicted_area + true_area + 1)).mean()


def compute_supervised_loss(
    logits_per_scale: Sequence[Tensor], labels: Tensor, settings: LossSettings, class_weights: Tensor | None = None
) -> Tensor:
    terms = []
    for logits in logits_per_scale:
        if settings.cross_entropy:
            terms.append(settings.cross_entropy * cross_entropy(logits, labels, class_weights))
        if settings.dice:
            terms.append(settings.dice * dice_loss(logits, labels))
    return torch.stack(terms).sum() / len(logits_per_scale)
