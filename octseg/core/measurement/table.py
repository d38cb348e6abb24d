"""Compute and write the rows of `measurements.csv`."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from octseg.core.data.labels.formats.boundary_csv import CELL_START_PATTERN, FORMULA_PATTERN
from octseg.core.data.scans.scan import Spacing
from octseg.core.measurement.extents import EnFaceMap, Extent, Extents
from octseg.core.measurement.regions import Region
from octseg.core.runtime.storage import write_csv

LOW_COVERAGE_THRESHOLD = 0.9
HIGH_UNCERTAINTY_THRESHOLD = 0.3
"""A fraction of the estimator's upper bound. It is compared with the mean over the pixels of a row."""
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
NON_TEXT_PATTERN = re.compile(
    rf"true|false|(?=.*\d)([\d\s.,:/%$€£()+-]|(?<=\d)e(?=[\d+-])|[ap]m$|{_MONTH})+", re.IGNORECASE
)
"""Matches the strings that a spreadsheet would convert to a number, a date or a boolean."""


@dataclass(frozen=True)
class Measurement:
    scan: str
    eye: str | None
    region: str
    class_name: str
    measure: str
    value: float | None
    """None if `coverage` is 0."""
    unit: str
    coverage: float | None
    flags: tuple[str, ...]


class Unit(NamedTuple):
    name: str
    factor: float
    """The size of one pixel in this unit."""


def get_unit(*spacings: float | None) -> Unit:
    """Return the unit of a length, area or volume along axes with `spacings` (mm). It is pixels if any is missing."""
    defined_spacings = [spacing for spacing in spacings if spacing]
    dimension_count = len(spacings)
    if len(defined_spacings) < dimension_count:
        return Unit("px" if dimension_count == 1 else f"px{dimension_count}", 1)
    if dimension_count == 1:
        return Unit("um", 1000 * defined_spacings[0])
    return Unit(f"mm{dimension_count}", math.prod(defined_spacings))


def compute_rows(
    scan_name: str,
    eye: str | None,
    spacing: Spacing,
    extents: Extents,
    regions: Sequence[Region],
    flags: tuple[str, ...],
) -> Iterator[Measurement]:
    """Yield one row per class, region and measure.

    `regions[0]` must be the whole scan. It is the only region in which lesions of a single B-scan are measured.
    """
    for extent in extents.classes:
        thickness = np.nan_to_num(extent.thickness)
        is_absent = bool(extent.labeled_fraction.any() and not thickness.any())
        for region in regions[:1] if extent.lesion_runs and len(thickness) == 1 else regions:
            pixel_count = _sum_over_region(region, thickness)
            labeled_area = _sum_over_region(region, extent.labeled_fraction)
            coverage = min(1.0, round(labeled_area / region.area, 4))
            uncertainty = _compute_mean_uncertainty(extent, extents.mean_uncertainty, region, pixel_count)
            measures = _compute_measures(extent, region, region is regions[0], pixel_count, labeled_area, spacing)
            for measure, value_in_pixels, unit in measures:
                conditions = {
                    "absent": is_absent,
                    "low-coverage": coverage < LOW_COVERAGE_THRESHOLD,
                    "high-uncertainty": uncertainty > HIGH_UNCERTAINTY_THRESHOLD,
                    "no-spacing": unit.name.startswith("px"),
                }
                row_flags = (*flags, *region.flags, *(flag for flag, is_set in conditions.items() if is_set))
                value = value_in_pixels * unit.factor if coverage else None
                yield Measurement(
                    scan_name, eye, region.name, extent.name, measure, value, unit.name, coverage, row_flags
                )


def write_table(path: Path, rows: Sequence[Measurement]) -> None:
    write_csv(
        path,
        [
            {
                "scan": _escape_text(row.scan),
                "eye": row.eye,
                "region": row.region,
                "class": _escape_text(row.class_name),
                "measure": row.measure,
                "value": None if row.value is None else _round_value(row.value),
                "unit": row.unit,
                "coverage": row.coverage,
                "flags": " ".join(row.flags),
            }
            for row in rows
        ],
    )


def _compute_measures(
    extent: Extent, region: Region, is_whole_scan: bool, pixel_count: float, labeled_area: float, spacing: Spacing
) -> Iterator[tuple[str, float, Unit]]:
    """Yield each measure's name, its value in pixels, and its output unit.

    A layer is extrapolated over the unlabeled area at its mean thickness. A lesion is not extrapolated.
    """
    bscan_spacing, row_spacing, ascan_spacing = spacing
    is_volume = len(extent.thickness) > 1
    if not extent.lesion_runs:
        mean_thickness = pixel_count / labeled_area if labeled_area else 0
        yield "mean_thickness", mean_thickness, get_unit(row_spacing)
        pixel_count = mean_thickness * region.area
    if is_volume:
        yield "volume", pixel_count, get_unit(bscan_spacing, row_spacing, ascan_spacing)
    elif is_whole_scan:
        yield "area", pixel_count, get_unit(row_spacing, ascan_spacing)
    if extent.lesion_runs and is_volume and is_whole_scan:
        yield "en_face_area", float((extent.thickness > 0).sum()), get_unit(bscan_spacing, ascan_spacing)
        yield "count", extent.lesion_runs.count_components(), Unit("count", 1)
        yield "max_height", float(extent.lesion_runs.lengths.max(initial=0)), get_unit(row_spacing)


def _compute_mean_uncertainty(
    extent: Extent, ascan_uncertainty: EnFaceMap | None, region: Region, pixel_count: float
) -> float:
    """Return the mean over the class's pixels in `region` or, if `pixel_count` is 0, over all pixels in `region`."""
    if extent.uncertainty_sum is None or ascan_uncertainty is None or not region.weights.any():
        return 0
    if pixel_count:
        return _sum_over_region(region, extent.uncertainty_sum * (extent.labeled_fraction > 0)) / pixel_count
    return _sum_over_region(region, ascan_uncertainty) / float(region.weights.sum())


def _sum_over_region(region: Region, values: EnFaceMap) -> float:
    return float(np.einsum("ij,ij", region.weights, values))


def _round_value(value: float) -> float:
    return int(value) if float(value).is_integer() else float(f"{value:.6g}")


def _escape_text(text: str) -> str:
    """Insert apostrophes so that a spreadsheet keeps `text` as a string, and evaluates no formula in it."""
    return (
        f"'{text}" if NON_TEXT_PATTERN.fullmatch(text) else re.sub(CELL_START_PATTERN + FORMULA_PATTERN, r"\1'", text)
    )
