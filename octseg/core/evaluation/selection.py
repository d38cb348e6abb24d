"""Select the B-scans that `evaluate` scores."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from octseg.core.data.entries import SPLITS, Entry
from octseg.core.data.index.dataset_index import THUMBNAIL_SIZE, expand_entries
from octseg.core.data.index.file_index import FileIndex, build_file_index
from octseg.core.data.labels.class_discovery import find_classes
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.labels.files import DataFiles, is_single_image
from octseg.core.data.labels.sparse import filter_labeled_masks
from octseg.core.data.labels.statistics import MaskStatistics, collect_mask_statistics, resolve_layer_names
from octseg.core.data.problems import Problems
from octseg.core.data.scans.cache import ScanCache
from octseg.core.runs.training_scans import TrainingScanIndex
from octseg.core.runtime.storage import PathLike
from octseg.errors import OctsegError, join_truncated

if TYPE_CHECKING:
    from octseg.core.inference.model import ModelCard


@dataclass(frozen=True)
class Selection:
    """The labeled B-scans of one split, with the classes and readers needed to score them."""

    split: str
    entries: list[Entry]
    classes: ClassMap
    layer_indices: Sequence[int]
    files: DataFiles
    scan_cache: ScanCache

    @property
    def has_spacing(self) -> bool:
        """Whether every entry has a row spacing and an A-scan spacing."""
        acquisitions = (self.scan_cache.files[entry.image].acquisitions[0] for entry in self.entries)
        return all(all(self.files.description.apply_spacing(acquisition).spacing[1:]) for acquisition in acquisitions)


def normalize_split_name(name: str | None) -> str | None:
    if name is not None and name.lower() not in SPLITS:
        raise OctsegError(f"Unknown split '{name}'. Choose from: train, val, test.")
    return name and SPLITS[name.lower()]


def read_file_index(data: PathLike) -> FileIndex:
    problems = Problems()
    file_index = build_file_index(Path(data).expanduser(), problems)
    problems.raise_if_any()
    return file_index


def select_labeled_scans(
    file_index: FileIndex, split: str, card: ModelCard | None, training_scans: TrainingScanIndex
) -> Selection:
    """Select the labeled B-scans of `split`. An entry without a split uses the one recorded in `training_scans`."""
    description, problems = file_index.dataset_description, Problems()
    classes = card and card.classes.adapt_to_dataset(description)
    labeled_entries = [entry for entry in file_index.entries if entry.mask]
    if card:  # the card defines the classes, so the mask images of other splits need not be read
        labeled_entries = [
            entry for entry in labeled_entries if entry.split in (split, None) or not _has_single_image_mask(entry)
        ]
    masks = collect_mask_statistics(
        labeled_entries, file_index.files, classes.index_by_code if classes else description.declared_codes, problems
    )
    problems.raise_if_any()
    if not masks and not card:
        raise OctsegError(f"{file_index.path} has no labeled scan.")
    classes = classes or find_classes(masks, description)
    entries, scan_cache = _select_bscans(file_index, masks, classes, split, training_scans)
    if not entries:
        raise OctsegError(f"{file_index.path} has no labeled scan in a '{split}' split. Choose another with --split.")
    if layer_order := card and card.layers:
        layer_indices: Sequence[int] = layer_order.layers
    else:
        layer_indices = classes.get_class_indices(resolve_layer_names(masks, description), description)
    return Selection(split, entries, classes, layer_indices, file_index.files, scan_cache)


def _has_single_image_mask(entry: Entry) -> bool:
    return entry.mask is not None and is_single_image(entry.mask)


def _select_bscans(
    file_index: FileIndex,
    masks: Sequence[MaskStatistics],
    classes: ClassMap,
    split: str,
    training_scans: TrainingScanIndex,
) -> tuple[list[Entry], ScanCache]:
    """Return one entry per labeled B-scan of `split`, and their cache. Reject training scans in any other split."""
    masks = filter_labeled_masks(masks, classes, file_index.dataset_description)
    masks = [mask for mask in masks if mask.entry.split in (split, None)]
    images = list(dict.fromkeys(mask.entry.image for mask in masks))
    scan_cache = ScanCache(images, THUMBNAIL_SIZE, file_index.files.readers, None)
    problems, image_set = Problems(scan_cache.failures), set(images)
    file_index = replace(file_index, entries=[entry for entry in file_index.entries if entry.image in image_set])
    shapes = {path: metadata.shapes for path, metadata in scan_cache.files.items()}
    entries, _ = expand_entries(file_index, shapes, masks, problems)
    problems.raise_if_any()
    recorded_splits = (
        (entry, training_scans.find_row(entry, key).get("split"))
        for entry, key in zip(entries, scan_cache.identity_keys, strict=True)
    )
    selected = [
        (entry, recorded_split)
        for entry, recorded_split in recorded_splits
        if entry.mask and split in (entry.split or recorded_split, "all")
    ]
    training_names = [entry.name for entry, recorded_split in selected if recorded_split == "train"]
    if split != "train" and training_names:
        can_use_validation = split == "all" and training_scans.has_validation
        validation_hint = " --split val scores its validation scans, and" if can_use_validation else ""
        raise OctsegError(
            f"The run trained on {len(training_names)} of these scans ({join_truncated(training_names, 3)}), "
            "so the scores would be too high. "
            f"Use other data;{validation_hint} --split train scores its training scans."
        )
    return [entry for entry, _ in selected], scan_cache
