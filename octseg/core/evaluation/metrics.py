"""Overlap and surface distance metrics. Undefined values are NaN."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from octseg.core.data.labels.classes import IGNORE
from octseg.core.data.scans.pixels import Uint8Array

type FloatArray = NDArray[np.float64]
type BoolArray = NDArray[np.bool_]


def count_confusion(
    ground_truth: Uint8Array, predicted: Uint8Array, class_count: int, where: BoolArray | None = None
) -> NDArray[np.int64]:
    """Return pixel counts of shape (class, 4): true positives, false positives, false negatives, true negatives.

    The mask `where` selects the pixels to count.
    """
    pairs = ground_truth.astype(np.uint16) << 8 | predicted
    histogram = np.bincount((pairs if where is None else pairs[where]).ravel(), minlength=256 * class_count)
    matrix = histogram[: 256 * class_count].reshape(class_count, 256)[:, :class_count]  # drops IGNORE on both axes
    true_positives = matrix.diagonal()
    false_positives, false_negatives = matrix.sum(0) - true_positives, matrix.sum(1) - true_positives
    true_negatives = matrix.sum() - true_positives - false_positives - false_negatives
    return np.stack([true_positives, false_positives, false_negatives, true_negatives], axis=-1)


def divide_or_nan(numerator: NDArray[Any] | float, denominator: NDArray[Any] | float) -> FloatArray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def compute_nanmean(values: FloatArray, axis: int) -> FloatArray:
    """Compute `np.nanmean`, without its warning for all-NaN slices."""
    return divide_or_nan(np.nansum(values, axis), np.sum(~np.isnan(values), axis))


def compute_rates(counts: NDArray[Any]) -> dict[str, FloatArray]:
    """Return Dice, IoU, accuracy, sensitivity and specificity for confusion `counts` of shape (..., 4)."""
    tp, fp, fn, tn = np.moveaxis(counts, -1, 0)
    return {
        "dice": divide_or_nan(2 * tp, 2 * tp + fp + fn),
        "iou": divide_or_nan(tp, tp + fp + fn),
        "accuracy": divide_or_nan(tp + tn, tp + fp + fn + tn),
        "sensitivity": divide_or_nan(tp, tp + fn),
        "specificity": divide_or_nan(tn, tn + fp),
    }


def compute_mean_dice(counts: NDArray[Any]) -> FloatArray:
    """Average Dice over the foreground classes that are present or predicted. `counts` has shape (..., class, 4)."""
    return compute_nanmean(compute_rates(counts)["dice"][..., 1:], -1)


def compute_surface_distances(
    ground_truth: Uint8Array, predicted: Uint8Array, class_count: int, spacing: tuple[float, float] = (1, 1)
) -> FloatArray:
    """Return HD95 and ASSD in the unit of `spacing`, with shape (class, 2).

    HD95 is the larger of the two directed 95th percentiles. ASSD is the mean over the pixels of both surfaces.
    """
    is_ignored = (ground_truth == IGNORE) | (predicted == IGNORE)
    distances = np.full((class_count, 2), np.nan)
    surfaces = [_find_surface_pixels(labels, is_ignored) for labels in (ground_truth, predicted)]
    for class_index in range(1, class_count):
        true_points, predicted_points = (
            points[point_classes == class_index] * spacing for points, point_classes in surfaces
        )
        if len(true_points) and len(predicted_points):
            true_to_predicted = KDTree(predicted_points).query(true_points)[0]
            predicted_to_true = KDTree(true_points).query(predicted_points)[0]
            distances[class_index] = (
                max(np.percentile(true_to_predicted, 95), np.percentile(predicted_to_true, 95)),
                np.concatenate([true_to_predicted, predicted_to_true]).mean(),
            )
    return distances


def _find_surface_pixels(labels: Uint8Array, is_ignored: BoolArray) -> tuple[NDArray[np.intp], Uint8Array]:
    """Return the coordinates and classes of the foreground pixels adjacent to another class or to the image border.

    Ignored pixels are excluded, both as surface pixels and as neighbors.
    """
    padded, is_valid = np.pad(labels, 1), ~np.pad(is_ignored, 1)
    interior, is_surface = slice(1, -1), np.zeros(labels.shape, bool)
    for shifted in (slice(None, -2), slice(2, None)):
        for neighbor in ((shifted, interior), (interior, shifted)):
            is_surface |= (padded[neighbor] != labels) & is_valid[neighbor]
    is_surface &= (labels != 0) & ~is_ignored
    return np.argwhere(is_surface), labels[is_surface]
