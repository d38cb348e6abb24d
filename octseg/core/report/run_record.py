"""The report's inputs that are read from the run directory and do not need the dataset."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from octseg.configs.sources import flatten_settings
from octseg.core.evaluation.metrics import FloatArray
from octseg.core.runs.directory import RESTORE_HINT, RunDirectory
from octseg.errors import OctsegError


@dataclass(frozen=True)
class RunRecord:
    name: str
    settings: dict[str, Any]
    """Values by dotted key. They are not validated, so that a run of any release can be read."""
    scan_counts: Counter[tuple[str, bool]]
    """The number of scans by (split, is_labeled)."""
    curves: dict[str, FloatArray]
    """An array of shape (2, N) per metric in `metrics.csv`: the steps, then the values."""
    saved_step: int | None
    """The step whose weights are saved as the model. None until the run has finished."""

    @property
    def last_step(self) -> int:
        return int(max((steps[-1] for steps, _ in self.curves.values()), default=0))

    @property
    def all_masked_after_step(self) -> int | None:
        """The step after which the unsupervised loss masks out every pixel, or None if it keeps pixels at the end."""
        if "kept" not in self.curves or self.curves["kept"][1, -1] > 0:
            return None
        steps, kept_fractions = self.curves["kept"]
        return int(steps[kept_fractions > 0].max(initial=0))

    def get_saved_metric(self, metric: str) -> float | None:
        """Return the value of `metric` at `saved_step`, or None if it was not logged."""
        steps, values = self.curves.get(metric, np.empty((2, 0)))
        return next(iter(values[steps == self.saved_step].tolist()), None)


def read_run_record(run_directory: RunDirectory, saved_step: int | None = None) -> RunRecord:
    if not run_directory.contains_run:
        raise OctsegError(f"There is no run at {run_directory.path}. Pass a directory that octseg train wrote.")
    points_by_metric: dict[str, list[tuple[float, float]]] = {}
    try:
        if saved_step is None and run_directory.summary.exists():
            saved_step = int(json.loads(run_directory.summary.read_text("utf-8"))["shipped_step"])
        for row in run_directory.read_metrics():
            for column, text in row.items():
                if text and column not in ("step", "stage"):
                    points_by_metric.setdefault(column, []).append((float(row["step"]), float(text)))
        scan_counts = Counter((row["split"], row["labeled"] == "yes") for row in run_directory.read_split())
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise OctsegError(
            f"The summary, metrics or split of {run_directory.path} is damaged: {error!r}. {RESTORE_HINT}"
        ) from error
    curves = {metric: np.array(points).T for metric, points in points_by_metric.items()}
    settings = flatten_settings(run_directory.read_settings())
    return RunRecord(run_directory.path.resolve().name, settings, scan_counts, curves, saved_step)
