"""Read the ground truth of B-scans, with or without their pixels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, groupby

from octseg.core.data.entries import Entry
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.labels.files import DataFiles, requires_scan
from octseg.core.data.scans.pixels import Uint8Array, to_uint8
from octseg.core.data.scans.scan import Acquisition, Scan
from octseg.core.runtime.threads import BUFFER_SIZE, VOLUME_BUFFER_SIZE, WORKER_COUNT
from octseg.errors import OctsegError


@dataclass(frozen=True)
class LabeledScan:
    entry: Entry
    pixels: Uint8Array
    ground_truth: Uint8Array
    acquisition: Acquisition


def read_labeled_scans(entries: Iterable[Entry], classes: ClassMap, files: DataFiles) -> Iterator[LabeledScan]:
    """Yield the B-scan and the ground-truth class indices of each of `entries`, at native resolution."""

    def read_group(group: list[Entry]) -> list[LabeledScan]:
        scans = files.read_scans(group[0].image)
        return [
            LabeledScan(entry, to_uint8(scans[0].pixels[entry.bscan]), ground_truth, scans[0].acquisition)
            for entry, ground_truth in zip(group, _read_class_indices(group, classes, files, scans), strict=True)
        ]

    return _map_image_groups(read_group, entries)


def read_ground_truths(entries: Iterable[Entry], classes: ClassMap, files: DataFiles) -> Iterator[Uint8Array]:
    """Yield the ground-truth class indices of `entries`, whose mask shapes must already be validated.

    An image is decoded only if its labels cannot be read without it.
    """

    def read_group(group: list[Entry]) -> list[Uint8Array]:
        scans = files.read_scans(group[0].image) if any(map(requires_scan, group)) else None
        return _read_class_indices(group, classes, files, scans)

    return _map_image_groups(read_group, entries)


def _map_image_groups[T](read_group: Callable[[list[Entry]], list[T]], entries: Iterable[Entry]) -> Iterator[T]:
    """Apply `read_group` in a thread pool to consecutive `entries` of one image, so each group reads it once."""
    groups = [list(group) for _, group in groupby(entries, lambda entry: entry.image)]
    buffer_size = VOLUME_BUFFER_SIZE if any(len(group) > 1 for group in groups) else BUFFER_SIZE
    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        yield from chain.from_iterable(pool.map(read_group, groups, buffersize=buffer_size))


def _read_class_indices(
    entries: list[Entry], classes: ClassMap, files: DataFiles, scans: Sequence[Scan] | None
) -> list[Uint8Array]:
    """Return the class indices of each of `entries`. A label volume is read once for consecutive entries."""
    ground_truths = []
    for _, group in groupby(entries, lambda entry: (entry.mask, entry.bscan if entry.is_single_bscan else None)):
        group_entries = list(group)
        masks = files.read_labels(group_entries[0], classes.index_by_code, scans).bscans
        for entry in group_entries:
            if entry.bscan not in masks:
                raise OctsegError(f"{entry.mask} has no labels for {entry.name}.")
            ground_truths.append(classes.to_class_indices(masks[entry.bscan], entry.mask or entry.image))
    return ground_truths
