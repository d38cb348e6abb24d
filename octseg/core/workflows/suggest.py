"""`suggest`: select the unlabeled B-scans to label next, and write their draft masks."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from octseg.core.data.index.dataset_index import build_dataset_index
from octseg.core.inference.active_learning import (
    extract_features,
    find_minimum_patient_limit,
    partition_entries,
    select_candidates,
)
from octseg.core.inference.drafts import Suggestion, validate_output_directory, write_drafts
from octseg.core.inference.model import load
from octseg.core.runtime.progress import ProgressCallback
from octseg.core.runtime.storage import PathLike
from octseg.errors import OctsegError

log = logging.getLogger("octseg")


@dataclass(frozen=True)
class Suggestions:
    scans: list[Suggestion]
    """The selected B-scans, highest priority first."""
    manifest: Path
    """The path of a manifest that lists the whole dataset, with the drafts as labels."""


def suggest(
    run: PathLike,
    data: PathLike,
    n: int,
    out: PathLike,
    *,
    per_patient: int | None = None,
    uncertainty: str = "entropy",
    device: str = "auto",
    progress: ProgressCallback = None,
) -> Suggestions:
    """Select the `n` unlabeled training B-scans with the highest uncertainty and novelty, and write drafts to `out`.

    `per_patient` limits the scans per patient. Its default is the smallest limit, at least 2, that allows `n` scans.
    """
    if n < 1 or (per_patient is not None and per_patient < 1):
        option, value = ("-n", n) if n < 1 else ("--per-patient", per_patient)
        raise OctsegError(f"{option} must be at least 1, not {value}.")
    output_directory, data_path = Path(out).expanduser(), Path(data).expanduser()
    validate_output_directory(output_directory, data_path)
    model = load(run, device)
    dataset_index = build_dataset_index(data_path, lambda _: model.card.scan_size, progress, require_labels=False)
    dataset_index.problems.raise_if_any()
    partition = partition_entries(dataset_index, Path(run).expanduser())
    if not partition.candidate_indices:
        raise OctsegError(f"{data} has no unlabeled training scan to suggest.")
    group_ids = np.array([dataset_index.group_ids[index] for index in partition.candidate_indices])
    patient_limit = per_patient or find_minimum_patient_limit(group_ids, n)
    features, uncertainties, labeled_features = extract_features(model, dataset_index, partition, uncertainty, progress)
    selected = select_candidates(features, uncertainties, labeled_features, group_ids, n, patient_limit)
    if len(selected) < n:
        log.warning("Only %d scans can be suggested, with at most %d per patient.", len(selected), patient_limit)
    suggestions = [
        Suggestion(dataset_index.entries[partition.candidate_indices[index]], float(uncertainties[index]), novelty)
        for index, novelty in selected
    ]
    validate_output_directory(output_directory, data_path)  # another process may have written to it meanwhile
    manifest = write_drafts(suggestions, dataset_index, partition.held_out_splits, model, uncertainty, output_directory)
    return Suggestions(suggestions, manifest)
