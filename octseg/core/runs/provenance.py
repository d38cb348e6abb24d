"""The settings and data with which a run started, and the checks that they are unchanged on resume."""

from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel

from octseg.configs.settings import Settings
from octseg.configs.sources import flatten_settings
from octseg.core.data.dataset import Dataset
from octseg.core.data.labels.labeled import read_ground_truths
from octseg.core.data.scans.pixels import hash_pixels
from octseg.core.runs.directory import RunDirectory
from octseg.core.runtime.storage import compute_fingerprint
from octseg.errors import OctsegError, join_truncated

MACHINE_SETTINGS = {"data", "device", "compile", "graph"}
"""The settings that may change on resume, because they depend on the machine."""
COLUMN_CHANGE_MESSAGES = {
    "image_hash": "has different pixels",
    "split": "is in a different split",
    "labeled": "had its mask added or removed",
    "label_hash": "has a different mask",
    "group": "is grouped with different scans",
}
"""The message for a change in each column of `split.csv`. A change in one column can cause changes in later ones."""
type SplitTable = Sequence[Mapping[str, str]]


class DataFingerprint(BaseModel):
    """A fingerprint of all the data that determines a run's result."""

    table: str
    """The hash of the rows of `split.csv`."""
    description: dict[str, Any]
    """The classes and the layer order."""
    masks: dict[str, str]
    """By scan name, a hash of what `split.csv` omits: validation masks, and class pixel counts at native size."""


class Provenance(BaseModel):
    settings: dict[str, Any]
    """Flattened to dotted keys."""
    data: DataFingerprint


def get_fixed_settings(settings: Settings) -> dict[str, Any]:
    return flatten_settings(settings.model_dump(mode="json", exclude=MACHINE_SETTINGS))


def compute_data_fingerprint(dataset: Dataset) -> DataFingerprint:
    pixel_counts = zip(dataset.labeled_indices, dataset.class_pixels.tolist(), strict=True)
    mask_hashes = {dataset.entries[index].name: compute_fingerprint(counts) for index, counts in pixel_counts}
    validation_entries = dataset.get_labeled_entries("val")
    ground_truths = read_ground_truths(validation_entries, dataset.classes, dataset.files)
    for entry, ground_truth in zip(validation_entries, ground_truths, strict=True):
        mask_hashes[entry.name] = hash_pixels(ground_truth)
    description = {
        "classes": dataset.classes.model_dump(mode="json"),
        "layers": [dataset.classes.names[index] for index in dataset.layers.layers] if dataset.layers else [],
    }
    return DataFingerprint(
        table=compute_fingerprint(_escape_image_names(dataset.build_split_table())),
        description=flatten_settings(description),
        masks=mask_hashes,
    )


def require_same_settings(run_directory: RunDirectory, provenance: Provenance, settings: Settings) -> None:
    if changes := _describe_value_changes(provenance.settings, get_fixed_settings(settings)):
        raise OctsegError(
            f"{run_directory.config} has changed since the run started: {join_truncated(changes, separator='; ')}. "
            "Revert the change, or start a new run."
        )


def require_same_data(
    run_directory: RunDirectory, provenance: Provenance | None, dataset: Dataset, fingerprint: DataFingerprint
) -> None:
    """Raise if `dataset` or its `fingerprint` differs from `provenance`, or from `split.csv` if that is None."""
    table = _escape_image_names(dataset.build_split_table())
    if provenance is None:
        changes = _describe_row_changes(run_directory.read_split(), table)
    elif provenance.data.table != fingerprint.table:
        changes = _describe_value_changes(provenance.data.description, fingerprint.description)
        changes += _describe_row_changes(run_directory.read_split(), table) or [
            "the scans differ from the checkpoint's"
        ]
    else:
        _require_intact_split(run_directory, table)
        changes = _describe_value_changes(provenance.data.description, fingerprint.description)
        changes += [
            f"{name} has a different mask"
            for name, stored_hash in provenance.data.masks.items()
            if fingerprint.masks.get(name) != stored_hash
        ]
    if changes:
        raise OctsegError(
            f"The data has changed since {run_directory.path} started: {join_truncated(changes, separator='; ')}. "
            "Restore it, or start a new run."
        )


def _require_intact_split(run_directory: RunDirectory, expected_table: SplitTable) -> None:
    try:
        is_intact = not run_directory.split.exists() or run_directory.read_split() == expected_table
    except OctsegError:
        is_intact = False
    if not is_intact:
        raise OctsegError(f"{run_directory.split} is damaged or was edited. Delete it, and --resume writes it again.")


def _describe_value_changes(stored: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Return a message per changed value. Keys that only `current` has are ignored: a later release added them."""
    return [
        f"{key} was {stored_value} and is now {current.get(key)}"
        for key, stored_value in stored.items()
        if current.get(key) != stored_value
    ]


def _describe_row_changes(stored_table: SplitTable, current_table: SplitTable) -> list[str]:
    if stored_table == current_table:
        return []
    stored, current = (
        {row["image"].removeprefix("./"): row for row in table} for table in (stored_table, current_table)
    )
    if stored.keys() != current.keys():
        removals = [f"{name} was removed" for name in stored if name not in current]
        return removals + [f"{name} was added" for name in current if name not in stored]
    for column, message in COLUMN_CHANGE_MESSAGES.items():
        if changes := [f"{name} {message}" for name in stored if stored[name][column] != current[name][column]]:
            return changes
    return ["the scans are in a different order"]


def _escape_image_names(table: SplitTable) -> SplitTable:
    """Escape file names that are not valid Unicode, as writing `split.csv` does."""
    return [{**row, "image": row["image"].encode(errors="backslashreplace").decode()} for row in table]
