"""Read each mask once and collect the statistics that determine the classes, the splits and the image size."""

from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.codes import MAX_CLASSES
from octseg.core.data.description import DatasetDescription
from octseg.core.data.entries import Entry
from octseg.core.data.labels.classes import IGNORE, ClassMap
from octseg.core.data.labels.files import DataFiles, Labels, requires_scan
from octseg.core.data.labels.masks import Mask, find_uniform_blocks
from octseg.core.data.problems import Problems
from octseg.core.runtime.progress import ProgressCallback, track_progress
from octseg.core.runtime.threads import BUFFER_SIZE, WORKER_COUNT
from octseg.errors import OctsegError


@dataclass(frozen=True)
class MaskStatistics:
    """The statistics of one labeled B-scan."""

    entry: Entry
    """The entry from the file index, before it is expanded into B-scans."""
    bscan: int
    path: Path
    shape: tuple[int, int]
    counts: dict[int, int]
    """The pixel count of each code."""
    interior_codes: set[int]
    """The codes that fill a region rather than occurring only at edges."""
    smoothed: bool
    palette: dict[int, int]
    names: dict[int, str]
    in_volume: bool
    vertical_run_counts: dict[int, int]
    """The number of contiguous vertical runs of each code. `counts` divided by `runs` is the mean thickness."""
    border_counts: dict[int, int]
    """The pixel count of each code in the top and bottom rows."""
    nonuniform_ascan_fraction: float
    """The fraction of A-scans that contain more than one code."""
    layers: tuple[str, ...]
    empty_is_ambiguous: bool

    def count_class_pixels(self, classes: ClassMap) -> NDArray[np.int64]:
        """Return the pixel counts by class index, excluding ignored pixels and unknown codes."""
        index_by_code, pixel_counts = classes.get_index_by_code(self.in_volume), np.zeros(IGNORE + 1, np.int64)
        for code, count in self.counts.items():
            pixel_counts[index_by_code.get(code, IGNORE)] += count
        return pixel_counts[: len(classes)]


def collect_mask_statistics(
    entries: Sequence[Entry],
    files: DataFiles,
    declared_codes: Collection[int],
    problems: Problems,
    progress: ProgressCallback = None,
) -> list[MaskStatistics]:
    """Return the statistics of every B-scan that the masks of `entries` label. Errors are added to `problems`."""

    def read_group(group: list[Entry]) -> tuple[list[MaskStatistics], Problems]:
        group_statistics, group_problems = list[MaskStatistics](), Problems()
        get_scans = cache(partial(files.read_scans, group[0].image))
        for entry in group:
            with group_problems.collect_errors():
                labels = files.read_labels(entry, declared_codes, get_scans() if requires_scan(entry) else None)
                group_statistics += compute_label_statistics(labels, entry, declared_codes)
        return group_statistics, group_problems

    entries_by_image: dict[Path, list[Entry]] = {}
    for entry in entries:
        if entry.mask:
            entries_by_image.setdefault(entry.image, []).append(entry)
    statistics = []
    with ThreadPoolExecutor(WORKER_COUNT) as pool:
        results = pool.map(read_group, entries_by_image.values(), buffersize=BUFFER_SIZE)
        for group_statistics, group_problems in track_progress(
            results, len(entries_by_image), "Reading labels", progress
        ):
            statistics += group_statistics
            problems.extend(group_problems)
    return statistics


def resolve_layer_names(masks: Iterable[MaskStatistics], description: DatasetDescription) -> tuple[str, ...]:
    """Return `description.layers`, or else the layers derived from boundaries if they are the same in all `masks`."""
    distinct_layers = {mask.layers for mask in masks if mask.layers}
    return description.layers or (min(distinct_layers) if len(distinct_layers) == 1 else ())


def compute_label_statistics(labels: Labels, entry: Entry, declared_codes: Collection[int]) -> list[MaskStatistics]:
    return [
        _compute_bscan_statistics(entry, bscan_index, mask, labels, declared_codes)
        for bscan_index, mask in sorted(labels.bscans.items())
    ]


def _compute_bscan_statistics(
    entry: Entry, bscan_index: int, mask: Mask, labels: Labels, declared_codes: Collection[int]
) -> MaskStatistics:
    assert entry.mask
    if len(mask.counts) > MAX_CLASSES + len(declared_codes) + 1:
        raise OctsegError(format_value_count_error(entry.mask, len(mask.counts)))
    codes = mask.codes
    transitions = codes[1:] != codes[:-1]
    return MaskStatistics(
        entry=entry,
        bscan=bscan_index,
        path=entry.mask,
        shape=(codes.shape[0], codes.shape[1]),
        counts=mask.counts,
        interior_codes=set(
            mask.counts if mask.names or len(mask.counts) < 2 else mask.count_pixels(codes[find_uniform_blocks(codes)])
        ),
        smoothed=mask.smoothed,
        palette=mask.palette,
        names=mask.names,
        in_volume=mask.in_volume,
        vertical_run_counts=mask.count_pixels(np.concatenate([codes[0], codes[1:][transitions]])),
        border_counts=mask.count_pixels(codes[[0, -1]]),
        nonuniform_ascan_fraction=float(transitions.any(0).mean()),
        layers=labels.layers,
        empty_is_ambiguous=labels.empty_is_ambiguous,
    )


def format_value_count_error(path: Path, value_count: int) -> str:
    return (
        f"The masks contain {value_count} different values (see {path}), which suggests smoothing or compression. "
        f"Export them with one exact value per class, or list the values (at most {MAX_CLASSES} classes) under "
        "[classes] in dataset.toml."
    )
