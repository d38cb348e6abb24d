"""The regions that are measured: the whole scan, the nine ETDRS fields, and the six sectors of a circle scan."""

import math
from dataclasses import dataclass
from functools import cache
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from octseg.core.data.scans.scan import Acquisition

ETDRS_RADII_MM = (0.5, 1.5, 3.0)
GRID_STEP_MM = 0.01
"""The distance between the grid points at which a map is interpolated."""
SECTOR_EDGES = (-45, 45, 90, 135, 225, 270, 315)
"""In degrees from the start of the circle."""
SECTOR_NAMES = ("temporal", "temporal_superior", "nasal_superior", "nasal", "nasal_inferior", "temporal_inferior")
type Point = tuple[float, float]
"""Zero-based (B-scan, A-scan) coordinates."""


@dataclass(frozen=True)
class Region:
    name: str
    weights: NDArray[Any]
    """Shape (B-scan, A-scan): the fraction of each A-scan's footprint that belongs to the region."""
    area: float
    """In A-scan footprints, including the part outside the scan."""
    flags: tuple[str, ...] = ()


class SideNames(NamedTuple):
    """The names of the sides toward the first and last B-scan, and toward the first (left) and last (right) A-scan."""

    first: str
    last: str
    left: str
    right: str


def get_side_names(acquisition: Acquisition) -> SideNames:
    """Return anatomical names for the sides that `acquisition` determines, and generic names for the others."""
    sides = SideNames("first", "last", "left", "right")
    if acquisition.direction == "turned":
        return sides
    if acquisition.direction == "superior-first":
        sides = sides._replace(first="superior", last="inferior")
    elif acquisition.direction == "inferior-first":
        sides = sides._replace(first="inferior", last="superior")
    if acquisition.eye == "OD":
        sides = sides._replace(left="temporal", right="nasal")
    elif acquisition.eye == "OS":
        sides = sides._replace(left="nasal", right="temporal")
    return sides


def build_whole_scan_region(shape: tuple[int, int]) -> Region:
    return Region("all", np.ones(shape), math.prod(shape))


def build_etdrs_fields(shape: tuple[int, int], acquisition: Acquisition, center: Point) -> list[Region]:
    """Return the central field, then the fields of the inner and the outer ring in the order of `SideNames`.

    The weighted sum of a map equals the integral of its bilinear interpolation over the field.
    """
    bscan_spacing, _, ascan_spacing = acquisition.spacing
    assert bscan_spacing and ascan_spacing
    bscan_weights = _compute_interpolation_weights(shape[0], center[0], bscan_spacing)
    ascan_weights = _compute_interpolation_weights(shape[1], center[1], ascan_spacing)
    sides = get_side_names(acquisition)
    horizontal_flags = ("assumed-horizontal",) if acquisition.eye and not acquisition.direction else ()
    names_and_flags: list[tuple[str, tuple[str, ...]]] = [("center", ())]
    for ring, side in product(("inner", "outer"), sides):
        names_and_flags.append((f"{ring}_{side}", horizontal_flags if side in (sides.left, sides.right) else ()))
    fields = []
    for (name, flags), (mask, area_mm2) in zip(names_and_flags, _rasterize_etdrs_fields(), strict=True):
        weights = (ascan_weights @ (bscan_weights @ mask).T).T
        area = area_mm2 / (bscan_spacing * ascan_spacing)
        fields.append(Region(name, weights.astype(np.float64) * (area / float(mask.sum())), area, flags))
    return fields


def build_circle_sectors(width: int, acquisition: Acquisition) -> list[Region]:
    """Return the sectors of a circle of `width` A-scans. In either eye it starts temporal and passes superior first."""
    ascan_starts, sectors = np.arange(-width, width), []
    for index, edges in enumerate(pairwise(SECTOR_EDGES)):
        start, end = (edge * width / 360 for edge in edges)
        overlaps = (np.minimum(ascan_starts + 1, end) - np.maximum(ascan_starts, start)).clip(0)
        weights = overlaps.reshape(2, width).sum(0)
        name = SECTOR_NAMES[index] if acquisition.eye else f"sector_{index + 1}"
        sectors.append(Region(name, weights[None], end - start))
    return sectors


def _compute_grid_offsets() -> NDArray[np.float64]:
    """Return the coordinates of the grid points along one axis, in mm from the center."""
    step_count = round(ETDRS_RADII_MM[-1] / GRID_STEP_MM)
    return (np.arange(-step_count, step_count) + 0.5) * GRID_STEP_MM


def _compute_interpolation_weights(sample_count: int, center: float, spacing: float) -> Any:
    """Return sparse linear interpolation weights of shape (sample, grid point). They are 0 beyond the outer samples."""
    positions = center + _compute_grid_offsets()[:, None] / spacing
    last_index = sample_count - 1
    inside_fraction = (np.minimum(positions, last_index - positions) * spacing / GRID_STEP_MM + 0.5).clip(0, 1)
    weights = (1 - np.abs(positions.clip(0, last_index) - np.arange(sample_count))).clip(0)
    return csr_array((weights * inside_fraction).T, dtype=np.float32)


@cache
def _rasterize_etdrs_fields() -> list[tuple[NDArray[np.float32], float]]:
    """Return each field's mask on the grid and its area in mm2. A point on a diagonal has weight 0.5 on both sides."""
    y, x = _compute_grid_offsets()[:, None], _compute_grid_offsets()
    radii = np.hypot(y, x)
    vertical = (np.sign(np.abs(y) - np.abs(x)).astype(np.float32) + 1) / 2
    quadrants = vertical * (y < 0), vertical * (y > 0), (1 - vertical) * (x < 0), (1 - vertical) * (x > 0)
    fields = [((radii < ETDRS_RADII_MM[0]).astype(np.float32), math.pi * ETDRS_RADII_MM[0] ** 2)]
    for inner, outer in pairwise(ETDRS_RADII_MM):
        ring = (inner <= radii) & (radii < outer)
        fields += [(quadrant * ring, math.pi * (outer**2 - inner**2) / 4) for quadrant in quadrants]
    return fields
