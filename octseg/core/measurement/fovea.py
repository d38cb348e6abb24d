"""Locate the foveal pit in a retinal thickness map."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from octseg.core.measurement.regions import Point

GRID_STEP_MM = 0.05
SMOOTHING_SIGMA_MM = 0.1
RIM_RADIUS_MM = 0.75
SEARCH_RADIUS_MM = 2.0
"""The maximum distance of the pit from the scan's center."""
MIN_RELATIVE_DEPTH = 0.08
"""A pit must be thinner than every point of its rim by this fraction."""
MIN_RIM_COVERAGE = 0.75
"""The fraction of the rim on which the thickness must be defined."""


def find_fovea(thickness: NDArray[Any], bscan_spacing: float, ascan_spacing: float) -> Point | None:
    """Return the position of the deepest pit, or None if no pit reaches `MIN_RELATIVE_DEPTH`.

    `thickness` has shape (B-scan, A-scan) and is NaN where unknown. The spacings are in mm.
    """
    bscan_count, ascan_count = thickness.shape
    step_count = round((SEARCH_RADIUS_MM + RIM_RADIUS_MM) / GRID_STEP_MM)
    offsets = np.arange(-step_count, step_count + 1) * GRID_STEP_MM
    bscan_weights = _compute_gaussian_weights(offsets, bscan_count, bscan_spacing)
    ascan_weights = _compute_gaussian_weights(offsets, ascan_count, ascan_spacing)
    # einsum instead of `@`: for matrices this small, waking the BLAS threads takes longer than the product.
    smoothed_rows = np.einsum("mba,xa->mbx", [np.isfinite(thickness), np.nan_to_num(thickness)], ascan_weights)
    support, weighted_sums = np.einsum("yb,mbx->myx", bscan_weights, smoothed_rows)
    is_valid = support > 0.25
    smoothed = np.where(is_valid, weighted_sums / support.clip(0.25), np.inf)
    radii = np.hypot(offsets[:, None], offsets)
    in_rim_window = np.abs(offsets) < RIM_RADIUS_MM + GRID_STEP_MM / 2
    rim_kernel = np.abs(radii[np.ix_(in_rim_window, in_rim_window)] - RIM_RADIUS_MM) < GRID_STEP_MM / 2
    rim_minimum = ndimage.minimum_filter(smoothed, footprint=rim_kernel)
    rim_coverage = ndimage.correlate(1.0 * is_valid, rim_kernel / rim_kernel.sum())
    is_valid &= (radii <= SEARCH_RADIUS_MM) & (rim_coverage >= MIN_RIM_COVERAGE)
    depths = np.subtract(rim_minimum, smoothed, out=np.zeros_like(rim_minimum), where=is_valid)
    row, column = np.unravel_index(depths.argmax(), depths.shape)
    if not depths[row, column] > max(MIN_RELATIVE_DEPTH * rim_minimum[row, column], 0):
        return None
    in_pit = np.hypot(offsets[:, None] - offsets[row], offsets - offsets[column]) < RIM_RADIUS_MM
    centroid_weights = (smoothed[in_pit].min() + depths[row, column] / 4 - smoothed).clip(0) * in_pit
    y = centroid_weights.sum(1) @ offsets / centroid_weights.sum()
    x = centroid_weights.sum(0) @ offsets / centroid_weights.sum()
    return float((bscan_count - 1) / 2 + y / bscan_spacing), float((ascan_count - 1) / 2 + x / ascan_spacing)


def _compute_gaussian_weights(offsets: NDArray[Any], sample_count: int, spacing: float) -> NDArray[Any]:
    """Return weights of shape (offset, sample). They sum to about 1 for each offset (mm) that is inside the scan."""
    sigma = max(SMOOTHING_SIGMA_MM, spacing / 2)
    distances = offsets[:, None] - (np.arange(sample_count) - (sample_count - 1) / 2) * spacing
    return np.exp(-0.5 * (distances / sigma).clip(-10, 10) ** 2) * spacing / (sigma * np.sqrt(2 * np.pi))
