"""Aggregate per-scan counts into the scores of a split, with bootstrap intervals over patients."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.entries import Entry
from octseg.core.evaluation.bootstrap import Bootstrap, Interval, compute_interval, nan_to_none
from octseg.core.evaluation.boundary_scores import BoundaryCounts, BoundaryScores, summarize_boundaries
from octseg.core.evaluation.metrics import FloatArray, compute_mean_dice, compute_rates, divide_or_nan

type Scores = dict[str, float | None]
type MetricTables = dict[str, FloatArray]
"""An array of shape (row, class) for each metric name."""


@dataclass(frozen=True)
class ScanCounts:
    entry: Entry
    counts: NDArray[np.int64]
    """Shape (class, 4), from `count_confusion`."""
    distances: FloatArray
    """Shape (class, 2), from `compute_surface_distances`."""
    confident_counts: NDArray[np.int64] | None = None
    """Like `counts`, but restricted to the confident pixels."""
    boundaries: BoundaryCounts | None = None

    @property
    def group_key(self) -> object:
        return self.entry.patient or self.entry


@dataclass(frozen=True)
class ClassScores:
    """The five rates pool the split's pixels. The two distances are means over the scans where they are defined."""

    name: str
    dice: float | None
    iou: float | None
    accuracy: float | None
    sensitivity: float | None
    specificity: float | None
    hd95: float | None
    assd: float | None
    intervals: dict[str, Interval]
    """The 95% intervals of the seven metrics above."""
    per_scan: Scores
    """The mean of each rate over the scans where it is defined."""
    per_scan_intervals: dict[str, Interval]
    empty: int
    """The number of scans where the class is neither present nor predicted, so Dice is undefined."""
    missed: int
    """The number of scans where the class is present but not predicted: Dice is 0 and distances are undefined."""
    spurious: int
    """The number of scans where the class is predicted but not present: Dice is 0 and distances are undefined."""


@dataclass(frozen=True)
class ConfidentScores:
    """U-SLS-Conf: Dice on the pixels where exp(-2 entropy) exceeds 0.5."""

    coverage: float | None
    mean_dice: float | None
    dice: Scores


@dataclass(frozen=True)
class ScanScores:
    image: str
    classes: dict[str, Scores]


@dataclass(frozen=True)
class Evaluation:
    """The scores of one split. An undefined score is None."""

    split: str
    mean_dice: float | None
    """The mean over the foreground classes of the Dice on the split's pooled pixels, at native resolution."""
    mean_dice_interval: Interval
    groups: int
    """The number of bootstrap units: one per patient, and one per scan without a patient id."""
    distance_unit: str
    classes: list[ClassScores]
    confident: ConfidentScores | None
    boundaries: BoundaryScores | None
    """None unless layers are declared."""
    scans: list[ScanScores]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class SplitCounts:
    scans: list[ScanCounts]
    class_names: Sequence[str]
    layer_names: Sequence[str]
    split: str
    distance_unit: str


def summarize_counts(split_counts: SplitCounts) -> Evaluation:
    scans, foreground_classes = split_counts.scans, list(enumerate(split_counts.class_names))[1:]
    counts, distances = np.stack([scan.counts for scan in scans]), np.stack([scan.distances for scan in scans])
    scan_metrics = compute_rates(counts) | {"hd95": distances[..., 0], "assd": distances[..., 1]}
    bootstrap = Bootstrap(scan.group_key for scan in scans)
    totals = bootstrap.resample_sums(counts)
    mean_dice = compute_mean_dice(totals)
    boundaries = [scan.boundaries for scan in scans if scan.boundaries]
    return Evaluation(
        split=split_counts.split,
        mean_dice=nan_to_none(mean_dice[0]),
        mean_dice_interval=compute_interval(mean_dice[1:]),
        groups=bootstrap.group_count,
        distance_unit=split_counts.distance_unit,
        classes=_compute_class_scores(counts, scan_metrics, bootstrap, foreground_classes),
        confident=_compute_confident_scores(scans, totals[0], foreground_classes),
        boundaries=summarize_boundaries(boundaries, split_counts.layer_names, bootstrap) if boundaries else None,
        scans=[
            ScanScores(
                scan.entry.name, {name: _get_scores(scan_metrics, row, index) for index, name in foreground_classes}
            )
            for row, scan in enumerate(scans)
        ],
    )


def _compute_class_scores(
    counts: NDArray[np.int64],
    scan_metrics: MetricTables,
    bootstrap: Bootstrap,
    foreground_classes: list[tuple[int, str]],
) -> list[ClassScores]:
    # Row 0 of these tables is the original sample; the other rows are its resamples.
    pooled_rates = compute_rates(bootstrap.resample_sums(counts))
    mean_metrics = {metric: bootstrap.resample_means(table) for metric, table in scan_metrics.items()}
    primary_metrics = mean_metrics | pooled_rates
    mean_rates = {metric: mean_metrics[metric] for metric in pooled_rates}
    true_positives, false_positives, false_negatives, _ = np.moveaxis(counts, -1, 0)
    is_present, is_predicted = true_positives + false_negatives > 0, true_positives + false_positives > 0
    return [
        ClassScores(
            name=name,
            **_get_scores(primary_metrics, 0, class_index),
            intervals=_compute_intervals(primary_metrics, class_index),
            per_scan=_get_scores(mean_rates, 0, class_index),
            per_scan_intervals=_compute_intervals(mean_rates, class_index),
            empty=int((~is_present & ~is_predicted)[:, class_index].sum()),
            missed=int((is_present & ~is_predicted)[:, class_index].sum()),
            spurious=int((~is_present & is_predicted)[:, class_index].sum()),
        )
        for class_index, name in foreground_classes
    ]


def _get_scores(tables: MetricTables, row: int, class_index: int) -> Scores:
    return {metric: nan_to_none(table[row, class_index]) for metric, table in tables.items()}


def _compute_intervals(tables: MetricTables, class_index: int) -> dict[str, Interval]:
    return {metric: compute_interval(table[1:, class_index]) for metric, table in tables.items()}


def _compute_confident_scores(
    scans: Sequence[ScanCounts], total_counts: FloatArray, foreground_classes: list[tuple[int, str]]
) -> ConfidentScores | None:
    if not (scan_counts := [scan.confident_counts for scan in scans if scan.confident_counts is not None]):
        return None
    confident_counts = np.sum(scan_counts, axis=0)
    dice = {name: nan_to_none(compute_rates(confident_counts)["dice"][index]) for index, name in foreground_classes}
    coverage = divide_or_nan(confident_counts[0].sum(), total_counts[0].sum())
    return ConfidentScores(nan_to_none(coverage), nan_to_none(compute_mean_dice(confident_counts)), dice)
