"""The result of `check`: the statistics and validation errors of a dataset, as training would load it."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from octseg.core.data.codes import MaskValue
from octseg.core.data.entries import Entry
from octseg.core.data.index.dataset_index import DatasetIndex
from octseg.core.data.scans.scan import Acquisition
from octseg.errors import join_truncated

log = logging.getLogger("octseg")


@dataclass(frozen=True)
class SplitStatistics:
    labeled: int
    unlabeled: int
    groups: int
    """The number of patients. Each scan without a patient counts as one."""


@dataclass(frozen=True)
class ClassStatistics:
    name: str
    values: tuple[MaskValue, ...]
    bscans: dict[str, int]
    """The number of labeled B-scans that contain the class, by split."""
    share: float
    """The fraction of the labeled training pixels that belong to the class."""


@dataclass(frozen=True)
class ScanMetadata:
    image: str
    shape: tuple[int, int, int]
    acquisition: Acquisition


@dataclass(frozen=True)
class Findings:
    labeled: int
    """The number of labeled B-scans in all splits."""
    unlabeled: int
    """The number of B-scans in the unlabeled pool, which excludes validation and test patients."""
    splits: dict[str, SplitStatistics]
    classes: list[ClassStatistics]
    """The first class is the background."""
    ignore: tuple[MaskValue, ...]
    layers: tuple[str, ...]
    scans: list[ScanMetadata]
    duplicates: list[list[str]]
    """Groups of B-scans with identical pixels."""
    notes: list[str]
    problems: list[str]
    """The errors that would make `train` reject the dataset."""
    sheet: str | None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def summarize_splits(dataset_index: DatasetIndex, entries: Sequence[Entry]) -> dict[str, SplitStatistics]:
    statistics = {}
    for split in ("train", "val", "test"):
        if indices := [index for index, entry in enumerate(entries) if entry.split == split]:
            labeled_count = sum(bool(entries[index].mask) for index in indices)
            group_count = len({dataset_index.group_ids[index] for index in indices})
            statistics[split] = SplitStatistics(labeled_count, len(indices) - labeled_count, group_count)
    return statistics


def summarize_scans(dataset_index: DatasetIndex) -> list[ScanMetadata]:
    names = {entry.image: entry.name for entry in dataset_index.file_index.entries}
    return [
        ScanMetadata(names[path], shape, dataset_index.file_index.dataset_description.apply_spacing(acquisition))
        for path, metadata in dataset_index.scans.files.items()
        for shape, acquisition in zip(metadata.shapes, metadata.acquisitions, strict=True)
    ]


def summarize_classes(dataset_index: DatasetIndex, entries: Sequence[Entry]) -> list[ClassStatistics]:
    if not dataset_index.classes:
        return []
    pixel_counts = np.reshape(list(dataset_index.class_pixel_counts.values()), (-1, len(dataset_index.classes)))
    splits = np.array([entries[index].split for index in dataset_index.class_pixel_counts])
    training_pixel_counts = pixel_counts[splits == "train"].sum(0)
    return [
        ClassStatistics(
            name,
            dataset_index.classes.values[class_index],
            {
                split: int((pixel_counts[splits == split, class_index] > 0).sum())
                for split in dict.fromkeys(splits.tolist())
            },
            float(training_pixel_counts[class_index] / max(1, training_pixel_counts.sum())),
        )
        for class_index, name in enumerate(dataset_index.classes.names)
    ]


def find_duplicates(dataset_index: DatasetIndex) -> list[list[str]]:
    names_by_key: dict[str, list[str]] = {}
    for entry, key in zip(dataset_index.entries, dataset_index.scans.identity_keys, strict=True):
        names_by_key.setdefault(key, []).append(entry.name)
    if duplicates := [names for names in names_by_key.values() if len(names) > 1]:
        examples = join_truncated(map(" = ".join, duplicates), 3, "; ")
        log.info("%d B-scans occur more than once: %s.", len(duplicates), examples)
    return duplicates
