"""`predict`: segment scan files, with decoding, inference and writing running concurrently."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from octseg.core.data.labels.files import DataFiles
from octseg.core.data.scans.readers import ReaderRegistry
from octseg.core.data.scans.scan import Scan
from octseg.core.inference.model import Model, load
from octseg.core.inference.prediction_jobs import (
    MASK_SUBDIRECTORY,
    NIFTI_SUFFIX,
    PNG_SUFFIX,
    OutputLayout,
    PredictionJob,
    find_jobs,
)
from octseg.core.inference.prediction_writer import PredictionWriter
from octseg.core.runs.model_file import find_model
from octseg.core.runtime.distributed import World, init_world
from octseg.core.runtime.progress import ProgressCallback, track_progress
from octseg.core.runtime.storage import PathLike, compute_fingerprint, require_absent
from octseg.core.runtime.threads import BUFFER_SIZE, VOLUME_BUFFER_SIZE, WORKER_COUNT
from octseg.errors import OctsegError


@dataclass(frozen=True)
class PredictedFiles:
    masks: list[Path]
    failures: dict[Path, str]
    """The error message for each input that could not be read."""


def predict(
    run: PathLike,
    inputs: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    save_uncertainty: bool = False,
    uncertainty: str | None = None,
    save_scans: bool = False,
    volumes: bool | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: ProgressCallback = None,
) -> PredictedFiles:
    """Write `out/<stem>.png` for each B-scan and `out/<stem>.nii.gz` for each volume in `inputs`.

    `inputs` are files or directories. With `volumes`, each directory of B-scans is one volume. `save_uncertainty` also
    writes maps to `out/uncertainty/`, computed by the estimator `uncertainty` (default: entropy). `save_scans` also
    writes the scans to `out/sources/`. A damaged input is reported in `failures` and does not stop the others.
    Under `torchrun`, the inputs are distributed over the ranks.
    """
    estimator_name = uncertainty or ("entropy" if save_uncertainty else None)
    input_paths = [Path(path).expanduser() for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    output_directory, readers, world = Path(out).expanduser(), ReaderRegistry(), init_world()
    model_path = find_model(run)
    jobs = find_jobs(input_paths, output_directory, readers, volumes)
    model = load(model_path, device)  # loading is slow, so the checks that do not need the model run first
    layout = OutputLayout(output_directory, bool(estimator_name), bool(model.card.layers), save_scans, overwrite)
    layout.require_no_conflicts(jobs)
    rank_jobs = _shard_jobs(jobs, world)
    input_stems = {job.stem for job in jobs}
    buffer_size = VOLUME_BUFFER_SIZE if any(job.is_large for job in rank_jobs) else BUFFER_SIZE
    failures: dict[str, str] = {}

    def read_input(job: PredictionJob) -> list[PredictionWriter] | OctsegError:
        try:
            scans = DataFiles(job.description, readers).read_scans(job.input_path)
            return _create_writers(job, scans, layout, input_stems)
        except OctsegError as error:
            return error

    def iterate_writers() -> Iterator[PredictionWriter]:
        with ThreadPoolExecutor(WORKER_COUNT) as pool:
            results = track_progress(
                pool.map(read_input, rank_jobs, buffersize=buffer_size), len(rank_jobs), "Predicting", progress
            )
            for job, result in zip(rank_jobs, results, strict=True):
                if isinstance(result, OctsegError):
                    failures[str(job.input_path)] = str(result)
                else:
                    yield from result

    def write_outputs(writer: PredictionWriter) -> str:
        require_absent(writer.paths.values(), layout.overwrite)  # another process may have created them meanwhile
        writer.write_files(model.card)
        return str(writer.paths[MASK_SUBDIRECTORY])

    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        writers = _add_predictions(iterate_writers(), model, estimator_name)
        mask_paths = list(pool.map(write_outputs, writers, buffersize=buffer_size))
    return PredictedFiles(
        [Path(path) for rank_paths in world.all_gather(mask_paths) for path in rank_paths],
        {Path(path): reason for rank_failures in world.all_gather(failures) for path, reason in rank_failures.items()},
    )


def _shard_jobs(jobs: Sequence[PredictionJob], world: World) -> Sequence[PredictionJob]:
    """Return this rank's jobs. Also a barrier: no rank writes until all have checked for existing outputs."""
    fingerprint = compute_fingerprint([job.stem for job in jobs])
    if len(set(world.all_gather(fingerprint))) > 1:
        raise OctsegError("The processes found different input files. Run each with the same command and files.")
    return jobs[world.rank :: world.size]


def _create_writers(
    job: PredictionJob, scans: list[Scan], layout: OutputLayout, input_stems: set[str]
) -> list[PredictionWriter]:
    """Return a writer per scan. Several scans in one file are numbered from 1, and must not reuse `input_stems`."""

    def create_writer(scan: Scan, stem: str) -> PredictionWriter:
        is_2d = len(scan.pixels) == 1 and (job.is_image or not scan.grid)
        return PredictionWriter(scan, layout.get_paths(stem, PNG_SUFFIX if is_2d else NIFTI_SUFFIX))

    if len(scans) == 1:
        return [create_writer(scans[0], job.stem)]
    writers = []
    for scan_number, scan in enumerate(scans, 1):
        stem = f"{job.stem}-{scan_number}"
        if stem in input_stems:
            raise OctsegError(
                f"Scan {scan_number} of {job.input_path} and another input would both be written as '{stem}'. "
                "Rename one of the files."
            )
        writer = create_writer(scan, stem)
        require_absent(writer.paths.values(), layout.overwrite)
        writers.append(writer)
    return writers


def _add_predictions(
    writers: Iterable[PredictionWriter], model: Model, estimator_name: str | None
) -> Iterator[PredictionWriter]:
    """Yield each writer once it has the predictions for all of its B-scans. A batch may span several scans."""
    bscans = ((writer, bscan) for writer in writers for bscan in writer.scan.pixels)
    for writer, pairs in groupby(model.segment(bscans, estimator_name), lambda pair: pair[0]):
        for _, prediction in pairs:
            writer.add_prediction(prediction)
        yield writer
