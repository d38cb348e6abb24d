"""The validated per-B-scan index of a dataset, which `check` reports on and training loads from."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.entries import Entry
from octseg.core.data.index import splits
from octseg.core.data.index.file_index import FileIndex, build_file_index
from octseg.core.data.index.patients import assign_patients
from octseg.core.data.labels.class_discovery import find_classes
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.labels.files import require_matching_shape
from octseg.core.data.labels.sparse import filter_labeled_masks
from octseg.core.data.labels.statistics import MaskStatistics, collect_mask_statistics, resolve_layer_names
from octseg.core.data.problems import Problems
from octseg.core.data.scans.cache import ScanCache
from octseg.core.runtime.progress import ProgressCallback
from octseg.errors import OctsegError, join_truncated

log = logging.getLogger("octseg")
type SizeSelector = Callable[[Sequence[MaskStatistics]], tuple[int, int]]
THUMBNAIL_SIZE = 8, 8
"""The (height, width) at which scans are cached when only their metadata is needed."""


@dataclass(frozen=True)
class DatasetIndex:
    file_index: FileIndex
    entries: list[Entry]
    """One entry per B-scan, in the order of `scans`. Only the splits that the dataset declares are set."""
    scans: ScanCache
    classes: ClassMap | None
    """None only if there are problems."""
    masks: dict[int, MaskStatistics]
    """Mask statistics by entry index."""
    problems: Problems

    @cached_property
    def group_ids(self) -> list[int]:
        return splits.compute_group_ids(self.entries, self.scans.identity_keys)

    @cached_property
    def class_pixel_counts(self) -> dict[int, NDArray[np.int64]]:
        """The per-class pixel counts of the labeled entries, by entry index."""
        return {index: mask.count_class_pixels(self.classes) for index, mask in self.masks.items() if self.classes}

    @property
    def layer_names(self) -> tuple[str, ...]:
        return resolve_layer_names(self.masks.values(), self.file_index.dataset_description)

    def assign_splits(self, labeled: str | None, seed: int) -> list[Entry]:
        """Return the entries with a split each, and with the training masks subsampled to `labeled`."""
        entries = splits.assign_splits(self.entries, self.group_ids, self.class_pixel_counts, seed)
        return splits.subsample_labels(entries, self.group_ids, labeled, seed) if labeled else entries


def read_dataset_index(
    path: Path, select_size: SizeSelector | None = None, progress: ProgressCallback = None
) -> DatasetIndex:
    """Index the dataset at `path`, and raise on any problem. `select_size` receives the masks of non-test entries."""
    dataset_index = build_dataset_index(path, select_size, progress)
    dataset_index.problems.raise_if_any()
    return dataset_index


def build_dataset_index(
    path: Path, select_size: SizeSelector | None, progress: ProgressCallback, require_labels: bool = True
) -> DatasetIndex:
    """Index the readable files of the dataset at `path`, and record all errors in `problems` of the result."""
    problems = Problems()
    file_index = build_file_index(path, problems)
    masks, classes = _read_masks(file_index, problems, progress)
    if require_labels and not problems and not any(mask.entry.split in ("train", None) for mask in masks):
        problems.add_problem(_format_missing_labels_error(file_index, bool(masks)))
    non_test_masks = [mask for mask in masks if mask.entry.split != "test"]
    size = select_size(non_test_masks) if select_size and not problems else THUMBNAIL_SIZE
    scans = _read_scans(file_index, size, problems, progress)
    shapes = {image: metadata.shapes for image, metadata in scans.files.items()}
    entries, masks_by_entry = expand_entries(file_index, shapes, masks, problems)
    problems.extend(splits.find_patient_leaks(entries) + splits.find_duplicate_leaks(entries, scans.identity_keys))
    splits.warn_of_similar_patients(entries)
    return DatasetIndex(file_index, entries, scans, classes, masks_by_entry, problems)


def expand_entries(
    file_index: FileIndex,
    shapes: Mapping[Path, Sequence[tuple[int, ...]]],
    masks: Sequence[MaskStatistics],
    problems: Problems,
) -> tuple[list[Entry], dict[int, MaskStatistics]]:
    """Return one entry per B-scan of the images in `shapes`, in that order, and the mask statistics by entry index."""
    bscan_counts = {path: sum(shape[0] for shape in scan_shapes) for path, scan_shapes in shapes.items()}
    entries_by_image = _index_entries_by_image(assign_patients(file_index, bscan_counts), problems)
    masks_by_bscan = _index_masks_by_bscan(masks, shapes, problems)
    entries: list[Entry] = []
    masks_by_entry = {}
    for path, bscan_count in bscan_counts.items():
        for bscan_index in range(bscan_count):
            entry = entries_by_image[path].select_bscan(bscan_index, bscan_count)
            if mask := masks_by_bscan.get((path, bscan_index)):
                masks_by_entry[len(entries)] = mask
                entries.append(replace(entry, mask=mask.path, is_single_bscan=mask.entry.is_single_bscan))
            else:
                entries.append(replace(entry, mask=None, is_single_bscan=False))
    return entries, masks_by_entry


def _read_masks(
    file_index: FileIndex, problems: Problems, progress: ProgressCallback
) -> tuple[list[MaskStatistics], ClassMap | None]:
    """Return the mask statistics of the labeled B-scans, and their class map."""
    description = file_index.dataset_description
    masks = collect_mask_statistics(
        file_index.entries, file_index.files, description.declared_codes, problems, progress
    )
    classes = None
    if masks and file_index.has_valid_description:
        with problems.collect_errors():
            classes = find_classes(masks, description)
    if classes:
        for mask in masks:
            with problems.collect_errors():
                classes.reject_unknown_codes(mask.path, mask.counts, mask.names, mask.in_volume)
        with problems.collect_errors():
            masks = filter_labeled_masks(masks, classes, description)
    if self_labeled_paths := {mask.path for mask in masks if mask.path == mask.entry.image}:
        log.info(
            "%d scans are labeled by the boundaries or lesions stored in their own files.", len(self_labeled_paths)
        )
    return masks, classes


def _read_scans(
    file_index: FileIndex, size: tuple[int, int], problems: Problems, progress: ProgressCallback
) -> ScanCache:
    images = list(dict.fromkeys(entry.image for entry in file_index.entries))
    scans = ScanCache(images, size, file_index.files.readers, progress)
    problems.extend(scans.failures)
    if overridden := [
        image
        for image, metadata in scans.files.items()
        if any(map(file_index.dataset_description.overrides_spacing, metadata.acquisitions))
    ]:
        log.warning("The spacing in dataset.toml overrides the header spacing of %s.", join_truncated(overridden, 3))
    return scans


def _index_entries_by_image(entries: Sequence[Entry], problems: Problems) -> dict[Path, Entry]:
    entries_by_image: dict[Path, Entry] = {}
    for entry in entries:
        first = entries_by_image.setdefault(entry.image, entry)
        if (entry.split, entry.patient) != (first.split, first.patient):
            problems.add_problem(
                f"The rows of {entry.name} differ in their patient or split. Use the same values for the whole volume."
            )
    return entries_by_image


def _index_masks_by_bscan(
    masks: Sequence[MaskStatistics], shapes: Mapping[Path, Sequence[tuple[int, ...]]], problems: Problems
) -> dict[tuple[Path, int], MaskStatistics]:
    """Return the `masks` that match the shape of their image, keyed by (image path, B-scan index)."""
    masks_by_bscan: dict[tuple[Path, int], MaskStatistics] = {}
    for mask in masks:
        image = mask.entry.image
        if image not in shapes:
            continue
        with problems.collect_errors():
            is_single_image = not (mask.in_volume or mask.names or mask.path == image)
            require_matching_shape(mask.entry, shapes[image], mask.shape if is_single_image else None)
            if (first := masks_by_bscan.setdefault((image, mask.bscan), mask)) is not mask:
                raise OctsegError(f"{image} has two masks: {first.path} and {mask.path}. Keep one.")
    return masks_by_bscan


def _format_missing_labels_error(file_index: FileIndex, has_masks: bool) -> str:
    if has_masks:
        return f"{file_index.path} has no labeled scan in its train split."
    hint = "Fill the 'mask' column" if file_index.is_manifest else "Put masks in masks/, named like their images"
    return f"{file_index.path} has no labeled scan among its {len(file_index.entries)} scans. {hint}."
