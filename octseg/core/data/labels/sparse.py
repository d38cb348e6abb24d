"""Distinguish lesion-free B-scans from unlabeled B-scans in label volumes."""

import logging
import statistics
from collections.abc import Sequence
from pathlib import Path

from octseg.core.data.description import DatasetDescription
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.labels.statistics import MaskStatistics
from octseg.errors import OctsegError

log = logging.getLogger("octseg")


def filter_labeled_masks(
    masks: Sequence[MaskStatistics], classes: ClassMap, description: DatasetDescription
) -> list[MaskStatistics]:
    """Return `masks` without the unlabeled B-scans of label volumes.

    A B-scan is unlabeled if all its pixels are ignored, or if it has no foreground and the labels are sparse.
    Sparsity is inferred if `description.sparse` is None.
    """
    ignored_masks, empty_masks, foreground_masks = [], [], []
    for mask in masks:
        if mask.empty_is_ambiguous:
            pixel_counts = mask.count_class_pixels(classes)
            if pixel_counts[1:].any():
                foreground_masks.append(mask)
            elif pixel_counts[0]:
                empty_masks.append(mask)
            else:
                ignored_masks.append(mask)
    is_sparse = description.sparse
    if is_sparse is None and empty_masks:
        is_sparse = bool(description.layers) or _infer_sparsity(foreground_masks, {mask.path for mask in ignored_masks})
        log.info(
            "%d B-scans of the label volumes are empty, and count as %s. "
            "If that is wrong, set 'sparse = %s' in dataset.toml.",
            len(empty_masks),
            "unlabeled" if is_sparse else "labeled, and free of lesions",
            "false" if is_sparse else "true",
        )
    excluded_ids = {id(mask) for mask in (ignored_masks + empty_masks if is_sparse else ignored_masks)}
    return [mask for mask in masks if id(mask) not in excluded_ids]


def _infer_sparsity(foreground_masks: Sequence[MaskStatistics], paths_with_ignored_bscans: set[Path]) -> bool:
    """Return whether empty B-scans are unlabeled, or raise if that is ambiguous.

    Layers occur in every B-scan, so labels that span most A-scans imply sparsity. Lesions extend into adjacent
    B-scans, so isolated lesion labels are ambiguous, except in `paths_with_ignored_bscans`, the files that mark their
    unlabeled B-scans explicitly.
    """
    if foreground_masks and statistics.median(mask.nonuniform_ascan_fraction for mask in foreground_masks) > 0.9:
        return True
    candidates = [mask for mask in foreground_masks if mask.path not in paths_with_ignored_bscans]
    if path := _find_volume_with_isolated_labels(candidates):
        raise OctsegError(
            f"{path} has labels in B-scans whose neighbors are empty, which is ambiguous. Add one of these lines "
            "to dataset.toml in the data directory:\n  sparse = true  # if the empty B-scans are unlabeled"
            "\n  sparse = false  # if they are free of lesions"
        )
    return False


def _find_volume_with_isolated_labels(foreground_masks: Sequence[MaskStatistics]) -> Path | None:
    """Return a path to report if most `foreground_masks`, in one volume or overall, have no adjacent one."""
    indices_by_path: dict[Path, set[int]] = {}
    for mask in foreground_masks:
        indices_by_path.setdefault(mask.path, set()).add(mask.bscan)
    isolated_counts = {
        path: sum(indices.isdisjoint({index - 1, index + 1}) for index in indices)
        for path, indices in indices_by_path.items()
    }
    for path, indices in indices_by_path.items():
        if isolated_counts[path] > max(2, len(indices) / 2):
            return path
    if sum(isolated_counts.values()) > max(2, sum(map(len, indices_by_path.values())) / 2):
        return max(isolated_counts, key=lambda path: isolated_counts[path])
    return None
