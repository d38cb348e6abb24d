"""Validate the layer order that `dataset.toml` declares, and detect the layer order from labels."""

import json
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from octseg.configs.options import Options
from octseg.core.data.labels.classes import IGNORE, ClassMap
from octseg.core.data.scans.pixels import Uint8Array
from octseg.errors import OctsegError

LABEL_NOISE_FRACTION = 0.05
"""The fraction of A-scans in which crossings or gaps are attributed to annotation errors."""


class LayerOrder(Options):
    layers: tuple[int, ...]
    """Class indices, top to bottom."""
    gaps: bool = True
    """Whether the background may lie between two layers."""


def find_crossings(labels: Uint8Array, layers: Sequence[int]) -> NDArray[np.bool_]:
    """Return a (..., W) mask of the A-scans of the (..., H, W) `labels` that violate the order of `layers`."""
    ranks = _to_layer_ranks(labels, layers)
    return np.asarray(((ranks > 0) & (ranks < np.maximum.accumulate(ranks, -2))).any(-2))


def validate_declared_order(layers: Sequence[int], classes: ClassMap, labels: Uint8Array) -> LayerOrder:
    """Return the `LayerOrder` of the declared `layers`, or raise if the (N, H, W) `labels` contradict it."""
    in_layer = _to_layer_ranks(labels, layers) > 0
    ascan_count = max(1, int(in_layer.any(1).sum()))
    if (crossing_fraction := find_crossings(labels, layers).sum() / ascan_count) > 4 * LABEL_NOISE_FRACTION:
        hint = (
            f" The order in the labels is:\n{setting}" if (setting := propose_layers_setting(classes, labels)) else ""
        )
        raise OctsegError(
            f"dataset.toml lists layers in an order that {crossing_fraction:.0%} of the labeled A-scans contradict. "
            f"List them from top to bottom, without lesions.{hint}"
        )
    in_layer_span = np.logical_or.accumulate(in_layer, 1) & np.logical_or.accumulate(in_layer[:, ::-1], 1)[:, ::-1]
    gap_count = (in_layer_span & (labels == 0)).any(1).sum()
    return LayerOrder(layers=tuple(layers), gaps=bool(gap_count > LABEL_NOISE_FRACTION * ascan_count))


def detect_layer_order(labels: Uint8Array) -> list[int]:
    """Return the indices, top to bottom, of the classes that occur in most labeled A-scans in a consistent order.

    `labels` has shape (N, H, W). The result is [] if there are fewer than two such classes.
    """
    labeled_count = (labels != IGNORE).any(1).sum()
    depths = _compute_mean_depths(labels, labeled_count / 2)
    layers = sorted(depths, key=lambda layer: sum((depths[layer] > other).mean() for other in depths.values()))
    max_crossing_count = LABEL_NOISE_FRACTION * labeled_count
    while len(layers) > 1 and (crossing_count := find_crossings(labels, layers).sum()) > max_crossing_count:
        # Remove the narrowest class, preferring those whose removal resolves at least half of the crossings.
        remaining_counts = {
            layer: find_crossings(labels, [other for other in layers if other != layer]).sum() for layer in layers
        }
        widths = {layer: np.isfinite(depths[layer]).sum() for layer in layers}
        layers.remove(
            min(
                layers,
                key=lambda layer: (
                    remaining_counts[layer] > crossing_count / 2,
                    widths[layer],
                    remaining_counts[layer],
                ),
            )
        )
    return layers if len(layers) > 1 else []


def propose_layers_setting(classes: ClassMap, labels: Uint8Array) -> str:
    """Return the `layers = [...]` line of `dataset.toml` for the layers detected in `labels`, or "" if none."""
    names = [classes.names[class_index] for class_index in detect_layer_order(labels)]
    return f"  layers = {json.dumps(names, ensure_ascii=False)}" if names else ""


def _compute_mean_depths(labels: Uint8Array, ascan_threshold: float) -> dict[int, NDArray[np.float64]]:
    """Return the (N, W) mean row, NaN where absent, of each class that occurs in over `ascan_threshold` A-scans."""
    rows = np.arange(labels.shape[1])[:, None]
    present_classes = np.flatnonzero(np.bincount(labels.ravel()))
    depths = {}
    for class_index in np.setdiff1d(present_classes, [0, IGNORE]).tolist():
        inside = labels == class_index
        if inside.any(1).sum() > ascan_threshold:
            depths[class_index] = (inside * rows).sum(1) / np.where(inside.any(1), inside.sum(1), np.nan)
    return depths


def _to_layer_ranks(labels: Uint8Array, layers: Sequence[int]) -> Uint8Array:
    """Replace each class index in `labels` by its 1-based position in `layers`, or by 0 if it is not a layer."""
    ranks = np.zeros(256, np.uint8)
    ranks[list(layers)] = range(1, len(layers) + 1)
    return ranks.take(labels)
