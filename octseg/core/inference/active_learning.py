"""Active learning for `suggest`: select unlabeled B-scans by uncertainty and novelty."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.index.dataset_index import DatasetIndex
from octseg.core.data.scans.pixels import Uint8Array
from octseg.core.inference.model import Model
from octseg.core.runs.training_scans import read_training_scan_index
from octseg.core.runtime.progress import ProgressCallback, track_progress

log = logging.getLogger("octseg")
type Float32Array = NDArray[np.float32]
BATCH_SIZE = 16
SIMILARITY_CHUNK_SIZE = 256
"""The number of labeled scans that one matrix product compares with all candidates."""


@dataclass(frozen=True)
class EntryPartition:
    labeled_indices: list[int]
    """The labeled training scans, as indices into `DatasetIndex.entries`."""
    candidate_indices: list[int]
    """The unlabeled training scans. Excludes held-out patients, duplicates of labeled scans, and blank scans."""
    held_out_splits: dict[Path, str]
    """The split (`val` or `test`) of each held-out image."""


def select_candidates(
    features: Float32Array,
    uncertainties: Float32Array,
    labeled_features: Float32Array,
    group_ids: NDArray[np.int64],
    count: int,
    group_limit: int,
) -> list[tuple[int, float]]:
    """Greedily select up to `count` candidates by `uncertainty * novelty`, at most `group_limit` per group.

    Return (index into `features`, novelty) pairs. Novelty is the distance, from 0 to 1, between a candidate's features
    and the nearest of `labeled_features` and the features of the candidates already selected.
    """
    center = np.concatenate([features, labeled_features]).mean(0)
    features, labeled_features = _normalize_rows(features - center), _normalize_rows(labeled_features - center)
    similarities = np.full(len(features), -1.0)  # cosine similarity to the nearest neighbor
    for start in range(0, len(labeled_features), SIMILARITY_CHUNK_SIZE):
        chunk = labeled_features[start : start + SIMILARITY_CHUNK_SIZE]
        similarities = np.maximum(similarities, (features @ chunk.T).max(1))
    is_eligible = np.ones(len(features), bool)
    count_by_group: Counter[int] = Counter()
    selected: list[tuple[int, float]] = []
    while len(selected) < count and is_eligible.any():
        novelty = np.sqrt((1 - similarities).clip(0) / 2)
        best_index = int(np.where(is_eligible, (uncertainties + 1e-9) * novelty, -1).argmax())
        selected.append((best_index, float(novelty[best_index])))
        similarities = np.maximum(similarities, features @ features[best_index])
        is_eligible[best_index] = False
        group_id = group_ids[best_index]
        count_by_group[group_id] += 1
        if count_by_group[group_id] >= group_limit:
            is_eligible[group_ids == group_id] = False
    return selected


def _normalize_rows(rows: Float32Array) -> Float32Array:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-12)


def find_minimum_patient_limit(group_ids: NDArray[np.int64], count: int) -> int:
    """Return the smallest per-group limit, at least 2, that allows `count` scans to be selected."""
    group_sizes, limit = np.unique_counts(group_ids).counts, 2
    while limit < count and np.minimum(group_sizes, limit).sum() < count:
        limit += 1
    return limit


def partition_entries(dataset_index: DatasetIndex, run_path: Path) -> EntryPartition:
    entries, digests, group_ids = dataset_index.entries, dataset_index.scans.digests, dataset_index.group_ids
    split_rows = list(map(read_training_scan_index(run_path).find_row, entries, digests, strict=True))
    held_out_groups: dict[int, str] = {}
    for entry, row, group_id in zip(entries, split_rows, group_ids, strict=True):
        if (split := entry.split or row.get("split", "")) in ("val", "test"):
            held_out_groups[group_id] = split

    def has_label(index: int) -> bool:
        """Count boundaries that a device stored in the scan file as a label only if the run trained on them."""
        entry = entries[index]
        return bool(entry.mask) and (entry.mask != entry.image or split_rows[index].get("labeled") == "yes")

    def is_draftable(index: int) -> bool:
        """Exclude blank B-scans, and files of several scans, in which the target of a mask is ambiguous."""
        is_blank = dataset_index.scans.identity_keys[index] != digests[index]
        return not is_blank and len(dataset_index.scans.files[entries[index].image].shapes) == 1

    training_indices = [index for index, group_id in enumerate(group_ids) if group_id not in held_out_groups]
    labeled_indices = [index for index in training_indices if has_label(index)]
    labeled_digests = {digests[index] for index in labeled_indices}
    candidate_by_digest = {
        digests[index]: index
        for index in training_indices
        if is_draftable(index) and digests[index] not in labeled_digests
    }
    held_out_splits = {
        entry.image: held_out_groups[group_id]
        for entry, group_id in zip(entries, group_ids, strict=True)
        if group_id in held_out_groups
    }
    return EntryPartition(labeled_indices, list(candidate_by_digest.values()), held_out_splits)


def extract_features(
    model: Model,
    dataset_index: DatasetIndex,
    partition: EntryPartition,
    estimator_name: str,
    progress: ProgressCallback,
) -> tuple[Float32Array, Float32Array, Float32Array]:
    """Return the candidates' (N, F) encoder features and (N,) mean uncertainties, and the labeled scans' features.

    All are computed at the network's input size.
    """

    def iterate_batches(indices: Sequence[int], task: str) -> Iterator[Uint8Array]:
        starts = range(0, len(indices), BATCH_SIZE)
        for start in track_progress(starts, len(starts), task, progress):
            yield dataset_index.scans.get_bscans(indices[start : start + BATCH_SIZE])

    features, uncertainties = [], []
    for scans in iterate_batches(partition.candidate_indices, "Ranking"):
        features.append(model.embed_scans(scans))
        for _, prediction in model.segment(enumerate(scans), estimator_name):
            assert prediction.uncertainty is not None
            uncertainties.append(prediction.uncertainty.mean())
    for scans in iterate_batches(partition.labeled_indices, "Comparing with the labeled scans"):
        features.append(model.embed_scans(scans))
    candidate_features, labeled_features = np.split(np.concatenate(features), [len(partition.candidate_indices)])
    return candidate_features, np.array(uncertainties, np.float32), labeled_features
