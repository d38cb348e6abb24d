"""`measure`: compute a measurement table and maps from masks and boundaries."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from octseg.configs.options import validate_options
from octseg.core.data.labels.formats.files import translate_parse_errors
from octseg.core.data.labels.label_schema import LabelSchema
from octseg.core.data.scans.readers import ReaderRegistry
from octseg.core.data.scans.scan import Direction, Eye, Pattern
from octseg.core.measurement.collector import SegmentationCollector
from octseg.core.measurement.extents import compute_boundary_extents, compute_label_extents
from octseg.core.measurement.inputs import MAPS_DIRECTORY_NAME, TABLE_NAME, JobFinder, MeasurementJob
from octseg.core.measurement.options import MeasurementOptions
from octseg.core.measurement.scans import measure_scan
from octseg.core.measurement.segmentation import Segmentation
from octseg.core.measurement.table import Measurement, write_table
from octseg.core.runtime.progress import ProgressCallback
from octseg.core.runtime.storage import PathLike, require_absent
from octseg.errors import OctsegError, join_truncated

log = logging.getLogger("octseg")
WARNINGS_BY_FLAG = {
    "no-spacing": "The spacing of %s is unknown, so results are in pixels and have no ETDRS fields. "
    "Pass --spacing B,DEPTH,A in mm, set 'spacing' in a dataset.toml, or pass the scans with --scans.",
    "no-fovea": "No foveal pit was detected in %s, so the ETDRS grid is centered on the scan. "
    "Pass --center B,A to move it.",
}


@dataclass(frozen=True)
class Measurements:
    rows: list[Measurement]
    table: Path | None
    """The path of `measurements.csv`, or None if `rows` is empty."""
    failures: dict[Path, str]
    """The error message for each input that could not be measured."""


def measure(
    masks: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    spacing: str | Sequence[float | None] | None = None,
    eye: Eye | None = None,
    direction: Direction | None = None,
    pattern: Pattern | None = None,
    center: str | Sequence[float] = "fovea",
    dataset: PathLike | None = None,
    scans: PathLike | None = None,
    volumes: bool | None = None,
    overwrite: bool = False,
    progress: ProgressCallback = None,
) -> Measurements:
    """Write `out/measurements.csv` and `out/maps/` for `masks`: mask or boundary files, or directories of them.

    `spacing` (mm between B-scans, rows and A-scans), `eye`, `direction` and `pattern` override the files' metadata.
    `center` is `fovea`, `scan`, or a B-scan and an A-scan index. `dataset` overrides the nearest `dataset.toml`.
    `scans` is the file or directory of the scans that the masks annotate. If `volumes` is true, each directory of
    B-scans is one volume. An input that fails is recorded in `failures`, and the others are still measured.
    """
    options = validate_options(
        MeasurementOptions,
        {"spacing": spacing, "eye": eye, "direction": direction, "pattern": pattern, "center": center},
    )
    readers, output_directory = ReaderRegistry(), _expand_path(out)
    table_path, maps_directory = output_directory / TABLE_NAME, output_directory / MAPS_DIRECTORY_NAME
    finder = JobFinder(readers, _expand_path(dataset) if dataset else None, volumes)
    input_paths = [_expand_path(path) for path in ([masks] if isinstance(masks, str | os.PathLike) else masks)]
    _validate_output_directory(output_directory, input_paths, overwrite)
    jobs = finder.find_jobs(input_paths, _expand_path(scans) if scans else None)
    collector = SegmentationCollector(readers, finder.explicit_description)
    rows_by_path: dict[Path, list[Measurement]] = {job.path: [] for job in jobs}
    for job, segmentation, label_schema in collector.load_segmentations(jobs, progress):
        with collector.record_failures(job):
            rows_by_path[job.path] += list(
                _measure_segmentation(job, segmentation, label_schema, options, maps_directory)
            )
    rows = [row for job_rows in rows_by_path.values() for row in job_rows]
    for flag, message in WARNINGS_BY_FLAG.items():
        if scan_names := dict.fromkeys(row.scan for row in rows if flag in row.flags):
            log.warning(message, join_truncated(scan_names, 3))
    if rows:
        require_absent([table_path], overwrite)  # another process may have written it since the first check
        write_table(table_path, rows)
    return Measurements(rows, table_path if rows else None, collector.failures)


def _measure_segmentation(
    job: MeasurementJob,
    segmentation: Segmentation,
    label_schema: LabelSchema | None,
    options: MeasurementOptions,
    maps_directory: Path,
) -> Iterator[Measurement]:
    """Yield the rows of `segmentation`. Each B-scan of a line, circle or radial scan is measured separately."""
    acquisition = options.resolve_acquisition(segmentation.acquisition, job.description)
    flags: tuple[str, ...] = ()
    if field_names := options.find_overridden_fields(segmentation.acquisition, job.description):
        stored_values = "; ".join(f"{name} {getattr(segmentation.acquisition, name)}" for name in field_names)
        log.warning("The metadata of %s (%s) is overridden by an option or dataset.toml.", job.path, stored_values)
        flags = ("header-overruled",)
    has_separate_bscans = segmentation.shape[0] > 1 and acquisition.pattern not in (None, "volume")
    for part in segmentation.split_bscans() if has_separate_bscans else [segmentation]:
        if label_schema:
            extents = compute_label_extents(part, label_schema, job.path)
        else:
            with translate_parse_errors(job.path):
                extents = compute_boundary_extents(part, job.description.layers)
        yield from measure_scan(part.name, extents, acquisition, options.center, flags, maps_directory)


def _validate_output_directory(output_directory: Path, input_paths: Sequence[Path], overwrite: bool) -> None:
    if output_directory.is_file():
        raise OctsegError(f"--out {output_directory} is a file. Pass a directory.")
    maps_directory = output_directory / MAPS_DIRECTORY_NAME
    if conflicts := [path for path in input_paths if path.resolve().is_relative_to(maps_directory.resolve())]:
        raise OctsegError(f"The input {conflicts[0]} is inside the output directory {maps_directory}. Change --out.")
    require_absent([output_directory / TABLE_NAME, maps_directory], overwrite)


def _expand_path(path: PathLike) -> Path:
    return Path(path).expanduser()
