"""The position error of predicted layer boundaries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from octseg.core.data.labels.boundaries import Depths, extract_boundaries, get_boundary_names
from octseg.core.data.labels.classes import IGNORE
from octseg.core.data.labels.layer_order import find_crossings
from octseg.core.data.scans.pixels import Uint8Array
from octseg.core.evaluation.bootstrap import Bootstrap, Interval, compute_interval, nan_to_none
from octseg.core.evaluation.metrics import FloatArray, divide_or_nan


@dataclass(frozen=True)
class BoundaryCounts:
    sums: FloatArray
    """Shape (layer, top or bottom, 4): error in pixels, error in um, A-scans compared, A-scans with a true boundary."""
    crossing_count: int


@dataclass(frozen=True)
class BoundaryError:
    """Mean absolute error over the A-scans in which both the ground truth and the prediction have the boundary."""

    name: str
    pixels: float | None
    interval: Interval
    um: float | None
    missed: float | None
    """The fraction of the true boundary's A-scans in which the prediction lacks the layer."""


@dataclass(frozen=True)
class BoundaryScores:
    mean: BoundaryError
    """The error pooled over all boundaries."""
    each: list[BoundaryError]
    crossings: int
    """The number of A-scans in which the prediction violates the layer order."""


def count_boundary_errors(
    ground_truth: Uint8Array,
    predicted: Uint8Array,
    layer_indices: Sequence[int],
    predicted_depths: Depths | None,
    row_spacing_mm: float | None,
) -> BoundaryCounts:
    """Sum the boundary errors of one B-scan. True boundaries at the image border or at ignored pixels are excluded.

    `predicted_depths` are sub-pixel boundaries. If it is None, the boundaries are extracted from `predicted`.
    """
    true_depths = extract_boundaries(ground_truth, layer_indices)
    # The rows of `padded` just above each top boundary and just below each bottom boundary.
    adjacent_rows = np.nan_to_num(true_depths).astype(int) + np.array([0, 1])[:, None]
    padded = np.pad(ground_truth, ((1, 1), (0, 0)), constant_values=IGNORE)
    true_depths = np.where(padded[adjacent_rows, np.arange(ground_truth.shape[1])] == IGNORE, np.nan, true_depths)
    if predicted_depths is None:
        predicted_depths = extract_boundaries(predicted, layer_indices)
    errors = np.abs(true_depths - predicted_depths)
    error_pixels = np.nansum(errors, -1)
    error_um = error_pixels * 1000 * (row_spacing_mm or np.nan)
    sums = error_pixels, error_um, np.isfinite(errors).sum(-1), np.isfinite(true_depths).sum(-1)
    return BoundaryCounts(np.stack(sums, -1), int(find_crossings(predicted, layer_indices).sum()))


def summarize_boundaries(
    scans: Sequence[BoundaryCounts], layer_names: Sequence[str], bootstrap: Bootstrap
) -> BoundaryScores:
    sums = bootstrap.resample_sums(np.stack([scan.sums.reshape(-1, 4) for scan in scans]))

    def compute_error(name: str, boundary_sums: FloatArray) -> BoundaryError:
        pixels, um = divide_or_nan(boundary_sums[:, :2], boundary_sums[:, 2:3]).T
        missed = 1 - divide_or_nan(boundary_sums[0, 2], boundary_sums[0, 3])
        return BoundaryError(
            name, nan_to_none(pixels[0]), compute_interval(pixels[1:]), nan_to_none(um[0]), nan_to_none(missed)
        )

    errors = [compute_error(name, sums[:, index]) for index, name in enumerate(get_boundary_names(layer_names))]
    return BoundaryScores(compute_error("all", sums.sum(1)), errors, sum(scan.crossing_count for scan in scans))
