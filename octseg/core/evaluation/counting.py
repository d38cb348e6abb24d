"""Compute per-scan confusion counts and distances for a run, or a directory of masks, against the ground truth."""

import math
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from octseg.core.data.index.file_index import FileIndex
from octseg.core.data.labels.boundaries import Depths
from octseg.core.data.labels.classes import IGNORE
from octseg.core.data.labels.labeled import LabeledScan, read_labeled_scans
from octseg.core.data.scans.pixels import Uint8Array
from octseg.core.evaluation.boundary_scores import count_boundary_errors
from octseg.core.evaluation.matching import match_predictions
from octseg.core.evaluation.metrics import BoolArray, compute_surface_distances, count_confusion
from octseg.core.evaluation.scores import ScanCounts, SplitCounts
from octseg.core.evaluation.selection import Selection, normalize_split_name, read_file_index, select_labeled_scans
from octseg.core.runs.training_scans import TrainingScanIndex, read_training_scan_index
from octseg.core.runtime.progress import ProgressCallback, track_progress
from octseg.core.runtime.storage import PathLike
from octseg.core.runtime.threads import BUFFER_SIZE, WORKER_COUNT
from octseg.errors import OctsegError

if TYPE_CHECKING:
    from octseg.core.inference.model import Model, Prediction

ENTROPY_THRESHOLD_NATS = math.log(2) / 2
"""A pixel is confident if its entropy u is below this, which is equivalent to exp(-2 u) > 0.5."""


@dataclass(frozen=True)
class PredictionPair:
    scan: LabeledScan
    predicted: Uint8Array
    confident_mask: BoolArray | None = None
    predicted_depths: Depths | None = None

    @classmethod
    def from_prediction(cls, scan: LabeledScan, prediction: Prediction) -> PredictionPair:
        threshold = ENTROPY_THRESHOLD_NATS / math.log(len(prediction.logits))
        confident_mask = None if prediction.uncertainty is None else prediction.uncertainty < threshold
        return cls(scan, prediction.labels, confident_mask, prediction.boundaries)


def count_run_predictions(
    run: PathLike,
    data: PathLike,
    split: str | None,
    *,
    confident: bool = False,
    device: str = "auto",
    progress: ProgressCallback = None,
) -> SplitCounts:
    """Segment the labeled scans of `split` with the model of `run`, and compute the counts of each."""
    from octseg.core.inference.model import load  # lazy, so that scoring a directory of masks does not import torch

    file_index, split = _read_index_and_split(data, split)
    model = load(run, device)
    selection = select_labeled_scans(file_index, split, model.card, read_training_scan_index(Path(run).expanduser()))
    pairs = (
        PredictionPair.from_prediction(scan, prediction)
        for scan, prediction in segment_labeled_scans(model, selection, confident)
    )
    return count_pairs(selection, pairs, progress)


def segment_labeled_scans(
    model: Model, selection: Selection, compute_entropy: bool
) -> Iterator[tuple[LabeledScan, Prediction]]:
    scans = read_labeled_scans(selection.entries, selection.classes, selection.files)
    return model.segment(((scan, scan.pixels) for scan in scans), "entropy" if compute_entropy else None)


def count_pairs(selection: Selection, pairs: Iterable[PredictionPair], progress: ProgressCallback) -> SplitCounts:
    classes, layer_indices, has_spacing = selection.classes, selection.layer_indices, selection.has_spacing

    def count_pair(pair: PredictionPair) -> ScanCounts:
        ground_truth, predicted = pair.scan.ground_truth, pair.predicted
        _, row_spacing, ascan_spacing = pair.scan.acquisition.spacing
        spacing = (row_spacing, ascan_spacing) if has_spacing and row_spacing and ascan_spacing else (1, 1)
        return ScanCounts(
            entry=pair.scan.entry,
            counts=count_confusion(ground_truth, predicted, len(classes)),
            distances=compute_surface_distances(ground_truth, predicted, len(classes), spacing),
            confident_counts=None
            if pair.confident_mask is None
            else count_confusion(ground_truth, predicted, len(classes), pair.confident_mask),
            boundaries=count_boundary_errors(ground_truth, predicted, layer_indices, pair.predicted_depths, row_spacing)
            if layer_indices
            else None,
        )

    with ThreadPoolExecutor(WORKER_COUNT) as executor:
        results = executor.map(count_pair, pairs, buffersize=BUFFER_SIZE)
        scans = list(track_progress(results, len(selection.entries), "Scoring", progress))
    layer_names = [classes.names[index] for index in layer_indices]
    return SplitCounts(scans, classes.names, layer_names, selection.split, "mm" if has_spacing else "px")


def _read_index_and_split(data: PathLike, split: str | None) -> tuple[FileIndex, str]:
    """Return the file index of `data` and the split to score: by default `test`, or `all` if `data` has no splits."""
    split = normalize_split_name(split)
    file_index = read_file_index(data)
    return file_index, split or ("test" if any(entry.split for entry in file_index.entries) else "all")


def count_directory_predictions(
    directory: Path, data: PathLike, split: str | None, progress: ProgressCallback
) -> SplitCounts:
    file_index, split = _read_index_and_split(data, split)
    if not directory.is_dir():
        raise OctsegError(f"--predictions {directory} is not a directory.")
    selection = select_labeled_scans(file_index, split, None, TrainingScanIndex())
    return count_pairs(selection, _read_directory_pairs(directory, selection), progress)


def _read_directory_pairs(directory: Path, selection: Selection) -> Iterator[PredictionPair]:
    prediction_entries = match_predictions(directory, selection.entries, selection.files.readers)
    scans = read_labeled_scans(selection.entries, selection.classes, selection.files)
    predictions = read_labeled_scans(prediction_entries, selection.classes, selection.files)
    for scan, prediction in zip(scans, predictions, strict=True):
        # Ignored pixels in a prediction count as background, so that they cannot exclude errors from the score.
        yield PredictionPair(scan, np.where(prediction.ground_truth == IGNORE, 0, prediction.ground_truth))
