"""The validated, loaded dataset that training consumes."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.entries import Entry
from octseg.core.data.index.dataset_index import DatasetIndex, SizeSelector, read_dataset_index
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.labels.files import DataFiles
from octseg.core.data.labels.labeled import read_ground_truths
from octseg.core.data.labels.layer_order import LayerOrder, propose_layers_setting, validate_declared_order
from octseg.core.data.scans.cache import ScanCache
from octseg.core.data.scans.pixels import Uint8Array, hash_pixels, resize_labels
from octseg.core.runtime.progress import ProgressCallback
from octseg.errors import OctsegError

log = logging.getLogger("octseg")
LAYER_SAMPLE_COUNT = 32
"""The maximum number of masks that are sampled to determine the layer order."""
LAYER_SAMPLE_SIZE = (512, 128)
"""The (height, width) to which the sampled masks are resized."""


@dataclass(frozen=True)
class Dataset:
    entries: list[Entry]
    """One entry per B-scan, with its split. Entries that `--labeled` excludes have no mask."""
    group_ids: list[int]
    classes: ClassMap
    scans: ScanCache
    labeled_indices: list[int]
    """Indices into `entries` of the labeled training B-scans."""
    labels: Uint8Array
    """Class indices of shape (labeled, height, width)."""
    class_pixels: NDArray[np.int64]
    """Pixel counts at native resolution, of shape (labeled, class)."""
    unlabeled_indices: list[int]
    files: DataFiles
    layers: LayerOrder | None

    @property
    def image_size(self) -> tuple[int, int]:
        return self.scans.size

    @property
    def unlabeled_pool(self) -> list[int]:
        """The entry indices that unlabeled batches sample from: `unlabeled`, or `labeled` if that is empty."""
        return self.unlabeled_indices or self.labeled_indices

    def get_labeled_entries(self, split: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.split == split and entry.mask]

    def build_split_table(self) -> list[dict[str, str]]:
        """Return the rows of `split.csv`. The `./` prefix stops spreadsheets parsing a name as a formula or number."""
        label_digests = dict(zip(self.labeled_indices, map(hash_pixels, self.labels), strict=True))
        return [
            {
                "image": entry.name if Path(entry.name).is_absolute() else f"./{entry.name}",
                "group": str(self.group_ids[index]),
                "split": str(entry.split),
                "labeled": "yes" if entry.mask else "no",
                "image_hash": f"h{self.scans.digests[index]}",
                "label_hash": f"h{label_digests[index]}" if index in label_digests else "",
            }
            for index, entry in enumerate(self.entries)
        ]


def load_dataset(
    path: Path, select_size: SizeSelector, labeled: str | None = None, seed: int = 0, progress: ProgressCallback = None
) -> Dataset:
    """Read, validate and split the dataset at `path`."""
    dataset_index = read_dataset_index(path, select_size, progress)
    assert dataset_index.classes
    classes, files, scans = dataset_index.classes, dataset_index.file_index.files, dataset_index.scans
    entries = dataset_index.assign_splits(labeled, seed)
    labeled_indices = find_labeled_training_indices(dataset_index, entries)
    labels = np.empty((len(labeled_indices), *scans.size), np.uint8)
    sample = []
    ground_truths = read_ground_truths((entries[index] for index in labeled_indices), classes, files)
    for label_index, ground_truth in enumerate(ground_truths):
        labels[label_index] = resize_labels(ground_truth, scans.size)
        if label_index in _select_sample_indices(len(labeled_indices)):
            sample.append(resize_labels(ground_truth, LAYER_SAMPLE_SIZE))
    dataset = Dataset(
        entries=entries,
        group_ids=dataset_index.group_ids,
        classes=classes,
        scans=scans,
        labeled_indices=labeled_indices,
        labels=labels,
        class_pixels=np.stack([dataset_index.class_pixel_counts[index] for index in labeled_indices]),
        unlabeled_indices=[index for index, entry in enumerate(entries) if entry.split == "train" and not entry.mask],
        files=files,
        layers=_resolve_layer_order(dataset_index, np.stack(sample)),
    )
    _log_summary(dataset)
    warn_about_absent_classes(dataset_index, entries)
    return dataset


def find_labeled_training_indices(dataset_index: DatasetIndex, entries: Sequence[Entry]) -> list[int]:
    indices = [index for index, entry in enumerate(entries) if entry.split == "train" and entry.mask]
    if not any(dataset_index.class_pixel_counts[index][1:].any() for index in indices):
        raise OctsegError(
            f"The {len(indices)} labeled training scans of {dataset_index.file_index.path} contain only background. "
            "Label more scans."
        )
    return indices


def infer_layer_order(dataset_index: DatasetIndex, labeled_entries: Sequence[Entry]) -> LayerOrder | None:
    """Return the declared layer order, validated against a sample of `labeled_entries`.

    If no order is declared, log the one detected in the sample as a suggestion and return None.
    """
    assert dataset_index.classes
    sampled_entries = (labeled_entries[index] for index in _select_sample_indices(len(labeled_entries)))
    ground_truths = read_ground_truths(sampled_entries, dataset_index.classes, dataset_index.file_index.files)
    sample = np.stack([resize_labels(ground_truth, LAYER_SAMPLE_SIZE) for ground_truth in ground_truths])
    return _resolve_layer_order(dataset_index, sample)


def _select_sample_indices(mask_count: int) -> range:
    return range(0, mask_count, math.ceil(mask_count / LAYER_SAMPLE_COUNT))


def _resolve_layer_order(dataset_index: DatasetIndex, sample: Uint8Array) -> LayerOrder | None:
    classes = dataset_index.classes
    assert classes
    if dataset_index.layer_names:
        layers = classes.get_class_indices(dataset_index.layer_names, dataset_index.file_index.dataset_description)
        return validate_declared_order(layers, classes, sample)
    if setting := propose_layers_setting(classes, sample):
        log.info(
            "The labels contain ordered layers. To enforce the order in predictions, "
            "put this at the top of dataset.toml:\n%s",
            setting,
        )
    return None


def warn_about_absent_classes(dataset_index: DatasetIndex, entries: Sequence[Entry]) -> None:
    assert dataset_index.classes
    warnings = {
        "train": "No labeled training scan contains class '%s', so the model cannot learn it.",
        "val": "No validation scan contains class '%s', so it does not affect which weights are saved.",
    }
    for split, warning in warnings.items():
        if pixel_counts := [
            dataset_index.class_pixel_counts[index]
            for index, entry in enumerate(entries)
            if entry.split == split and entry.mask
        ]:
            for name in np.array(dataset_index.classes.names)[np.sum(pixel_counts, axis=0) == 0]:
                log.warning(warning, name)


def _log_summary(dataset: Dataset) -> None:
    scan_counts = (
        len(dataset.labeled_indices),
        len(dataset.unlabeled_indices),
        len(dataset.get_labeled_entries("val")),
        len(dataset.get_labeled_entries("test")),
    )
    log.info("Scans: %d labeled and %d unlabeled for training, %d for validation, %d for test.", *scan_counts)
    pixel_counts = dataset.class_pixels.sum(axis=0)
    log.info("Classes, with their mask values and their percentage of the labeled training pixels:")
    for name, values, count in zip(dataset.classes.names, dataset.classes.values, pixel_counts, strict=True):
        log.info("  %s = %s (%.2f%%)", name, ", ".join(map(str, values)), 100 * count / pixel_counts.sum())
    if dataset.classes.ignore:
        log.info("  ignored: %s", ", ".join(map(str, dataset.classes.ignore)))
    if not dataset.get_labeled_entries("val"):
        log.info("Without validation scans, the final weights are saved and no validation score is reported.")
