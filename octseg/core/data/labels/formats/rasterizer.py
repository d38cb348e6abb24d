"""Collect the polygons, masks and lines of an annotation file, and rasterize them to an `Annotation`."""

from collections.abc import Iterable, Sequence
from functools import cmp_to_key
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from octseg.core.data.labels.annotation import UNLABELED, Annotation
from octseg.core.data.labels.annotation_checks import Shape, check_class_count, check_coordinates
from octseg.core.data.labels.boundaries import CROSSING_TOLERANCE, Depths, check_boundary_count, rasterize_boundaries
from octseg.core.data.labels.formats.polygons import CROSSING_COST, Patch, Points, fill_polygon
from octseg.errors import OctsegError

RESERVED_VALUES = {"_background_": 0, "background": 0, "__ignore__": UNLABELED}
"""The label values of the names that do not define a class. The names are case-insensitive."""
BASE_PIXEL_BUDGET = 2**27
"""The rasterization cost allowed per file, in pixels, in addition to twice the pixel count of its scan."""
SHAPE_COST = 2**14
"""The fixed cost of one shape, in pixels."""


def collect_class_names(names: Iterable[str]) -> tuple[str, ...]:
    """Return the unique, non-reserved `names` in order. Raise if one is empty or they exceed the class limit."""
    class_names = tuple(name for name in dict.fromkeys(names) if name.lower() not in RESERVED_VALUES)
    check_class_count(class_names)
    if "" in class_names:
        raise OctsegError("A class has an empty name.")
    return class_names


def get_label_value(name: str, class_names: Sequence[str]) -> int:
    return RESERVED_VALUES[name.lower()] if name.lower() in RESERVED_VALUES else class_names.index(name) + 1


class Rasterizer:
    def __init__(self, shape: Shape, class_names: Iterable[str] = ()) -> None:
        """Create a rasterizer for a scan of `shape`. The result includes `class_names` even if no shape uses them."""
        self.shape, self.class_names = shape, collect_class_names(class_names)
        self.patches: dict[int, list[tuple[str, Patch]]] = {0: []} if shape[0] == 1 else {}
        self.lines: list[tuple[str, int, Points]] = []
        self.pixel_budget = BASE_PIXEL_BUDGET + 2 * prod(shape)

    def reserve_pixels(self, pixel_count: int) -> None:
        """Subtract `pixel_count` from the budget, and raise if the budget is exceeded."""
        self.pixel_budget -= pixel_count
        if self.pixel_budget < 0:
            raise OctsegError("The number or complexity of the shapes exceeds the limit for a scan of this size.")

    def add_polygon(self, name: str, rings: Iterable[ArrayLike], bscan_index: int = 0) -> None:
        """Add a polygon of the class `name`. One of `rings` that lies inside another is a hole."""
        patch = fill_polygon([self._validate_points(ring) for ring in rings], self.shape[1:], self.reserve_pixels)
        self.add_patch(name, patch, bscan_index)

    def add_patch(self, name: str, patch: Patch, bscan_index: int = 0) -> None:
        self.patches.setdefault(bscan_index, []).append((name, patch))

    def add_line(self, name: str, points: ArrayLike, bscan_index: int = 0) -> None:
        """Add a polyline. Lines with the same `name` are segments of one boundary."""
        self.lines.append((name, bscan_index, self._validate_points(points)))

    def to_annotation(self, layers: Sequence[str] = (), preserve_order: bool = False) -> Annotation:
        """Rasterize the layers between the lines, then overwrite them with the patches.

        Where patches overlap, the smaller one takes precedence, or the later one if `preserve_order` is set.
        """
        layer_annotation = (
            rasterize_boundaries(self._interpolate_lines(), self.shape, layers) if self.lines else Annotation((), {})
        )
        patch_names = sorted({name for patches in self.patches.values() for name, _ in patches})
        class_names = collect_class_names([*layer_annotation.names, *self.class_names, *patch_names])
        bscans = dict(layer_annotation.bscans)
        for bscan_index, patches in self.patches.items():
            labels = bscans.setdefault(bscan_index, np.full(self.shape[1:], UNLABELED if self.lines else 0, np.uint8))
            ordered = patches if preserve_order else sorted(patches, key=lambda item: -np.count_nonzero(item[1].inside))
            for name, (top, left, inside) in ordered:
                window = labels[top : top + inside.shape[0], left : left + inside.shape[1]]
                np.copyto(window, np.uint8(get_label_value(name, class_names)), where=inside)
        return Annotation(class_names, dict(sorted(bscans.items())), layer_annotation.layers)

    def _validate_points(self, raw_points: ArrayLike) -> Points:
        points = np.asarray(raw_points, np.float64)
        if points.ndim != 2 or points.shape[1] != 2 or not len(points):
            raise OctsegError("A shape is not a list of x, y points.")
        self.reserve_pixels(SHAPE_COST + CROSSING_COST * len(points))
        check_coordinates(points)
        _, height, width = self.shape
        if (points.max(0) < 0).any() or (points.min(0) > (width, height)).any():
            raise OctsegError(f"A shape lies outside the scan's {height}x{width} pixels.")
        return points

    def _interpolate_lines(self) -> dict[str, Depths]:
        """Return the boundaries from top to bottom, with depths at the centers of the columns that each line covers."""
        names = sorted({name for name, _, _ in self.lines})
        check_boundary_count(len(names))
        boundaries = {name: np.full(self.shape[::2], np.nan, np.float32) for name in names}
        column_centers = np.arange(self.shape[2]) + 0.5
        for name, bscan_index, points in self.lines:
            x, y = points[points[:, 0].argsort(kind="stable")].T
            if np.abs(np.diff(points[:, 0])).sum() > 1.2 * (x[-1] - x[0]) + 10:
                raise OctsegError(f"The line {name} reverses direction. Draw a boundary from one side to the other.")
            covered = (column_centers > x[0] - 0.5) & (column_centers < x[-1] + 0.5)
            depths = np.interp(column_centers[covered], x, y)
            if (np.abs(boundaries[name][bscan_index, covered] - depths) > CROSSING_TOLERANCE).any():
                raise OctsegError(
                    f"Two lines named {name} have different depths in one A-scan. Use a unique name for each boundary."
                )
            boundaries[name][bscan_index, covered] = depths
        depth_key = cmp_to_key(lambda first, second: _compare_depths(boundaries[str(first)], boundaries[str(second)]))
        return {name: boundaries[name] for name in sorted(names, key=depth_key)}


def _compare_depths(first: Depths, second: Depths) -> int:
    """Return 1 if `first` lies below `second`, -1 if it lies above, and 0 in a tie.

    Compares the columns where both are defined, or the maximum depths if there are no such columns.
    """
    differences = first - second
    if np.isnan(differences).all():
        differences = np.asarray(np.fmax.reduce(first, axis=None) - np.fmax.reduce(second, axis=None))
    return int(np.sign(np.nansum(differences)))
