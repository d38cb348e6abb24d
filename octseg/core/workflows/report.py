"""`report`: write a run's learning curves, metrics and example images to one self-contained HTML file."""

import logging
from dataclasses import dataclass
from pathlib import Path

from octseg.core.data.dataset import Dataset
from octseg.core.evaluation.scores import Evaluation
from octseg.core.evaluation.selection import normalize_split_name, read_file_index
from octseg.core.inference.model import load
from octseg.core.report.page import REPORTED_COVERAGE, render_page
from octseg.core.report.run_record import RunRecord, read_run_record
from octseg.core.report.sample import Sampler
from octseg.core.report.scoring import SampleResult, evaluate_sample
from octseg.core.runs.directory import RunDirectory
from octseg.core.runtime.progress import ProgressCallback
from octseg.core.runtime.storage import PathLike, write_text
from octseg.errors import OctsegError

log = logging.getLogger("octseg")


@dataclass(frozen=True)
class Report:
    """A written report. If the run's data cannot be read, only `path` is set."""

    path: Path
    scores: Evaluation | None = None
    """The metrics of the sampled scans, as `evaluate` returns them."""
    total: int | None = None
    """The number of labeled scans in the split from which the sample was taken."""
    mean_dice: float | None = None
    mean_dice_at_95: float | None = None
    """Mean Dice excluding the 5% of the pixels with the highest entropy."""
    calibration_error: float | None = None

    def __fspath__(self) -> str:
        return str(self.path)


def report(
    run: PathLike,
    data: PathLike | None = None,
    *,
    split: str | None = None,
    out: PathLike | None = None,
    scans: int | None = None,
    device: str = "auto",
    progress: ProgressCallback = None,
) -> Report:
    """Write the report of `run` to `out`, by default `report.html` in the run directory.

    `data` defaults to the run's data, and `split` to `val`, or to `train` if there is no validation split. `scans` is
    the maximum number of scans to evaluate; by default, as many as take a few seconds.
    """
    run_directory, split = RunDirectory(Path(run).expanduser()), normalize_split_name(split)
    path = run_directory.report if out is None else Path(out).expanduser()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise OctsegError(f"--out {path} must name an .html file.")
    if scans is not None and scans < 1:
        raise OctsegError(f"--scans must be at least 1, not {scans}.")
    record = read_run_record(run_directory)
    sampler = Sampler(load(run_directory.path, device), scans)
    try:
        file_index = read_file_index(data or record.settings.get("data") or run_directory.phantoms / "phantoms.csv")
        result = evaluate_sample(sampler.model, sampler.sample_file_index(file_index, split, run_directory), progress)
    except OctsegError as error:
        if data or split:
            raise
        if path.exists():
            raise OctsegError(
                f"{error}\n{path} was not overwritten. Pass the data's path with --data, or choose another --out."
            ) from error
        log.warning(
            "%s\nThe report contains only the learning curves. If the data has moved, pass its path with --data.", error
        )
        result = None
    return _write_report(path, record, result, data)


def write_training_report(run_directory: RunDirectory, dataset: Dataset, saved_step: int, device: str) -> Report:
    """Write the report at the end of a run. As in `evaluate`, the model is uncompiled and at the default precision."""
    model = load(run_directory.path, device)
    record = read_run_record(run_directory, saved_step)
    return _write_report(run_directory.report, record, evaluate_sample(model, Sampler(model).sample_dataset(dataset)))


def _write_report(path: Path, record: RunRecord, result: SampleResult | None, data: PathLike | None = None) -> Report:
    html = render_page(record, result, Path(data).absolute().name if data else None)
    write_text(path, html.encode(errors="backslashreplace").decode())  # File names may contain surrogate escapes.
    if not result:
        return Report(path)
    return Report(
        path,
        scores=result.evaluation,
        total=result.sample.total_count,
        mean_dice=result.evaluation.mean_dice,
        mean_dice_at_95=result.histograms.compute_coverage(REPORTED_COVERAGE).mean_dice,
        calibration_error=result.histograms.compute_calibration().error,
    )
