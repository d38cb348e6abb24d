"""Scanline polygon filling.

Pixel (row, column) spans [row, row + 1) x [column, column + 1), and is inside a polygon if its center is.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Points = NDArray[np.float64]
"""Shape (n, 2), with the columns x and y."""
CROSSING_COST = 32
"""The time and memory cost of one intersection of an edge and a row, in pixels."""


class Patch(NamedTuple):
    """A binary mask and the position of its top-left pixel in the image."""

    top: int
    left: int
    inside: NDArray[np.bool_]


def fill_polygon(
    rings: Sequence[Points], image_size: Sequence[int], reserve_pixels: Callable[[int], object] = int
) -> Patch:
    """Fill `rings` with the even-odd rule, clipped to the (height, width) `image_size`.

    Calls `reserve_pixels` with the cost in pixels before it allocates the patch.
    """
    start = np.concatenate(rings) - 0.5
    end = np.concatenate([np.roll(ring, -1, axis=0) for ring in rings]) - 0.5
    (left, top), (right, bottom) = np.ceil([start.min(0), start.max(0)]).clip(0, image_size[::-1]).astype(int).tolist()
    start_rows, stop_rows = np.ceil(np.sort([start[:, 1], end[:, 1]], axis=0)).clip(top, bottom).astype(np.int32)
    row_counts = stop_rows - start_rows
    reserve_pixels(CROSSING_COST * int(row_counts.sum()) + (bottom - top) * (right - left))
    # Each intersection of an edge with the center line of a row toggles the parity of the pixels to its right.
    edges = np.repeat(np.arange(len(row_counts), dtype=np.int32), row_counts)
    rows = np.arange(len(edges)) + (stop_rows - row_counts.cumsum())[edges]
    (x, y), (dx, dy) = start.T, (end - start).T
    columns = np.ceil(x[edges] + (rows - y[edges]) * dx[edges] / dy[edges]).clip(left, right).astype(np.int32)
    toggles = np.zeros((bottom - top, right - left + 1), np.uint8)
    np.add.at(toggles.reshape(-1), (rows - top) * toggles.shape[1] + columns - left, np.uint8(1))
    return Patch(top, left, np.logical_xor.accumulate((toggles[:, :-1] & 1).view(bool), axis=1))


def make_rectangle(
    left: float, top: float, right: float, bottom: float, corner_diameters: Sequence[float] = (0, 0)
) -> Points:
    """Return the vertices of a rectangle whose corners are rounded by an ellipse of (x, y) `corner_diameters`.

    If the diameters are at least the size of the rectangle, the result is an ellipse.
    """
    half_size = np.abs([right - left, bottom - top]) / 2
    radii = np.minimum(np.divide(corner_diameters, 2), half_size)
    angles = (np.arange(360) + 0.5) * np.pi / 180 if radii.any() else (np.arange(4) + 0.5) * np.pi / 2
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return np.array([left + right, top + bottom]) / 2 + np.sign(directions) * (half_size - radii) + directions * radii
