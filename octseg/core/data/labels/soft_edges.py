"""Recover a binary mask (one color on black) from an image with smoothed edges or JPEG artifacts."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

type BoolArray = NDArray[np.bool_]


class BinaryMask(NamedTuple):
    foreground: BoolArray
    """Shape (height, width)."""
    color: NDArray[np.uint8]
    """The RGB color of the foreground."""


def threshold_soft_edges(rgb: NDArray[Any], uniform: BoolArray, is_lossy: bool) -> BinaryMask | None:
    """Threshold `rgb`, of shape (height, width, 3). Return None if it is dark or would change away from its edges.

    `uniform` marks the regions of constant color.
    """
    brightness = rgb.max(axis=-1)
    if brightness.max() < 64:
        return None
    color = _estimate_foreground_color(rgb, brightness >= 0.75 * brightness.max(), uniform)
    foreground = brightness > color.max() / 2
    error = np.abs(rgb - foreground[..., None] * color).max(axis=-1)
    # JPEG ringing causes small errors up to one 8-pixel block from an edge. Large errors occur only near the edge,
    # with both smoothing and JPEG.
    large_errors = (error > 0.3 * color.max()) & ~_find_pixels_near_edge(foreground, 3)
    small_errors = (error > (12 if is_lossy else 0)) & ~_find_pixels_near_edge(foreground, 8)
    if large_errors.sum() + small_errors.sum() > 0.02 * foreground.sum():
        return None
    return BinaryMask(foreground, color.astype(np.uint8))


def _estimate_foreground_color(rgb: NDArray[Any], bright: BoolArray, uniform: BoolArray) -> NDArray[np.float64]:
    """Return the median color of the `bright` pixels, with channels near 0 or 255 rounded to that value."""
    interior = bright & uniform
    color = np.median(rgb[interior if interior.any() else bright], axis=0)
    if interior.sum() < 16:  # smoothing keeps very small regions below their original intensity
        color *= 255 / color.max()
    return np.select([color > 215, color < 40], [255, 0], np.rint(color))


def _find_pixels_near_edge(foreground: BoolArray, radius: int) -> BoolArray:
    window_size = 2 * radius + 1
    return ndimage.maximum_filter(foreground, window_size) != ndimage.minimum_filter(foreground, window_size)
