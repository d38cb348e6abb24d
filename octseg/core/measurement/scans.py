"""Measure one scan: select its regions, compute its table rows, and write its maps."""

from dataclasses import replace
from pathlib import Path

from octseg.core.data.labels.formats.boundary_csv import write_boundaries
from octseg.core.data.scans.scan import Acquisition
from octseg.core.measurement.extents import Extents
from octseg.core.measurement.fovea import find_fovea
from octseg.core.measurement.options import Center
from octseg.core.measurement.regions import Point, build_circle_sectors, build_etdrs_fields, build_whole_scan_region
from octseg.core.measurement.table import Measurement, compute_rows, get_unit
from octseg.errors import OctsegError


def measure_scan(
    name: str, extents: Extents, acquisition: Acquisition, center: Center, flags: tuple[str, ...], maps_directory: Path
) -> list[Measurement]:
    """Return the scan's rows, each with `flags`, and write its maps to `maps_directory`.

    `<name>.csv` is written for volumes and for scans with layers, and `<name>.png` for volumes and circle scans.
    """
    bscan_count, width = shape = extents.classes[0].thickness.shape
    regions, center_rows, grid_center = [build_whole_scan_region(shape)], [], None
    is_layered_circle = acquisition.pattern == "circle" and extents.total
    if bscan_count > 1 and all(acquisition.spacing):
        grid_center = _resolve_grid_center(name, extents, acquisition, center)
        point, source = grid_center
        fovea_flags = ("no-fovea",) if center == "fovea" and source != "fovea" else ()
        fields = build_etdrs_fields(shape, acquisition, point)
        regions += [replace(field, flags=fovea_flags + field.flags) for field in fields]
        center_flags = (*flags, *fovea_flags, f"center-{source}")
        center_rows = [
            Measurement(name, acquisition.eye, "grid", "", measure, coordinate, "index", None, center_flags)
            for measure, coordinate in zip(("center_bscan", "center_ascan"), point, strict=True)
        ]
    elif is_layered_circle:
        regions += build_circle_sectors(width, acquisition)
    rows = [*compute_rows(name, acquisition.eye, acquisition.spacing, extents, regions, flags), *center_rows]
    if bscan_count > 1 or extents.total:
        unit = get_unit(acquisition.spacing[1])
        columns = {f"{extent.name} ({unit.name})": extent.thickness * unit.factor for extent in extents.classes}
        write_boundaries(maps_directory / f"{name}.csv", columns)
    # The imports are lazy because importing matplotlib takes longer than measuring a B-scan.
    if bscan_count > 1:
        from octseg.core.measurement.maps import draw_maps

        draw_maps(maps_directory / f"{name}.png", name, extents.classes, acquisition, grid_center)
    elif is_layered_circle:
        from octseg.core.measurement.profile import draw_profile

        rnfl_extent = next(
            (extent for extent in extents.classes if "nfl" in extent.name.lower() and not extent.lesion_runs),
            extents.classes[0],
        )
        draw_profile(maps_directory / f"{name}.png", rnfl_extent, acquisition, regions[1:], rows)
    return rows


def _resolve_grid_center(name: str, extents: Extents, acquisition: Acquisition, center: Center) -> tuple[Point, str]:
    """Return the center of the ETDRS grid and its source: `fovea`, `scan` (the scan's center) or `given`."""
    bscan_count, width = extents.classes[0].thickness.shape
    bscan_spacing, _, ascan_spacing = acquisition.spacing
    assert bscan_spacing and ascan_spacing
    if isinstance(center, tuple):
        if not (0 <= center[0] <= bscan_count - 1 and 0 <= center[1] <= width - 1):
            raise OctsegError(
                f"--center {center[0]:g},{center[1]:g} is outside {name}. "
                f"Use indices from 0,0 to {bscan_count - 1},{width - 1}."
            )
        return center, "given"
    if (
        center == "fovea"
        and extents.total
        and (fovea := find_fovea(extents.total.thickness, bscan_spacing, ascan_spacing))
    ):
        return fovea, "fovea"
    return ((bscan_count - 1) / 2, (width - 1) / 2), "scan"
