"""Select the scans that a report evaluates: evenly spaced through the split, within a fixed compute budget."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import mean

import numpy as np
from torch.utils.flop_counter import FlopCounterMode

from octseg.core.data.dataset import Dataset
from octseg.core.data.entries import Entry
from octseg.core.data.index.file_index import FileIndex
from octseg.core.data.labels.files import is_single_image
from octseg.core.data.sampling import select_evenly
from octseg.core.evaluation.selection import Selection, select_labeled_scans
from octseg.core.inference.model import Model
from octseg.core.runs.directory import RunDirectory
from octseg.core.runs.training_scans import read_training_scan_index

FLOP_BUDGET = 90e9
"""Two to three seconds on one CPU core. A FLOP count, unlike a measured time, is deterministic."""
FLOPS_PER_LOGIT, FLOPS_PER_SCAN_PIXEL, FLOPS_PER_SCAN_PIXEL_AND_CLASS = 8000, 6000, 1200
"""Costs outside the network, in equivalent FLOPs. There is one logit per network pixel and class."""
ACCELERATOR_SPEEDUP = 20
MAX_EVALUATED_BSCANS, MAX_READ_BSCANS = 64, 128
"""The limits differ because a volume is always read in full."""
PROBE_SIZE = 64, 64


@dataclass(frozen=True)
class Sample:
    selection: Selection
    total_count: int
    """The number of labeled B-scans in the split."""
    is_total_exact: bool = True
    """False if `total_count` is a lower bound, because unread files may contain more B-scans."""


class Sampler:
    """Selects scans within `FLOP_BUDGET`, or up to `max_scans` scans if that is given."""

    def __init__(self, model: Model, max_scans: int | None = None) -> None:
        self.model, self.max_scans = model, max_scans
        self._network_flops = 0.0 if max_scans else _estimate_network_flops(model)

    def sample_dataset(self, dataset: Dataset) -> Sample:
        split = "val" if dataset.get_labeled_entries("val") else "train"
        entries = dataset.get_labeled_entries(split)
        selected = self._subsample_files(entries, lambda entry: len(dataset.scans.files[entry.image].digests))
        layers = dataset.layers.layers if dataset.layers else ()
        selection = Selection(split, selected, dataset.classes, layers, dataset.files, dataset.scans)
        return Sample(self._subsample_scans(selection), len(entries))

    def sample_file_index(self, file_index: FileIndex, split: str | None, run_directory: RunDirectory) -> Sample:
        """Sample `split` of `file_index`.

        The run's splits are recovered by file name, so that only the sampled files are read and compared by pixel hash.
        """
        recorded_splits, bscan_counts, labeled_counts = _read_recorded_files(run_directory)
        entries_by_split: dict[str | None, list[Entry]] = {}
        for entry in file_index.entries:
            if entry.mask:
                entries_by_split.setdefault(entry.split or recorded_splits.get(entry.name), []).append(entry)
        split = split or _select_default_split(set(entries_by_split))
        entries = entries_by_split.get(split) or entries_by_split.get(None, [])
        selected = self._subsample_files(
            entries, lambda entry: bscan_counts[entry.name] or (1 if is_single_image(entry.image) else MAX_READ_BSCANS)
        )
        selection = select_labeled_scans(
            replace(file_index, entries=selected), split, self.model.card, read_training_scan_index(run_directory.path)
        )
        selected_images = {entry.image for entry in selected}
        unread = [entry for entry in entries if entry.image not in selected_images]
        if split != "all" and split not in entries_by_split:
            return Sample(self._subsample_scans(selection), len(selection.entries), not unread)
        unread_count = sum(1 if entry.is_single_bscan else labeled_counts[entry.name] or 1 for entry in unread)
        is_total_exact = all(
            entry.is_single_bscan or labeled_counts[entry.name] or is_single_image(entry.image) for entry in unread
        )
        return Sample(self._subsample_scans(selection), len(selection.entries) + unread_count, is_total_exact)

    def _subsample_files(self, entries: Sequence[Entry], count_bscans: Callable[[Entry], int]) -> list[Entry]:
        """Select the image files to read, and return all of their `entries`."""
        file_entries = list({entry.image: entry for entry in entries}.values())
        selected = select_evenly(file_entries, self._compute_scan_limit(math.prod(self.model.card.size)))
        if selected and not self.max_scans:
            selected = select_evenly(selected, max(1, int(MAX_READ_BSCANS / mean(map(count_bscans, selected)))))
        selected_images = {entry.image for entry in selected}
        return [entry for entry in entries if entry.image in selected_images]

    def _subsample_scans(self, selection: Selection) -> Selection:
        pixel_count = mean(
            math.prod(selection.scan_cache.files[entry.image].shapes[0][1:]) for entry in selection.entries
        )
        return replace(selection, entries=select_evenly(selection.entries, self._compute_scan_limit(pixel_count)))

    def _compute_scan_limit(self, pixels_per_scan: float) -> int:
        flops_per_pixel = FLOPS_PER_SCAN_PIXEL + FLOPS_PER_SCAN_PIXEL_AND_CLASS * len(self.model.classes)
        flops_per_scan = self._network_flops + pixels_per_scan * flops_per_pixel
        return self.max_scans or int(np.clip(FLOP_BUDGET / flops_per_scan, 1, MAX_EVALUATED_BSCANS))


def _read_recorded_files(run_directory: RunDirectory) -> tuple[dict[str, str], Counter[str], Counter[str]]:
    """Return the split, the B-scan count and the labeled B-scan count of the run's image files, each by file name."""
    splits: dict[str, str] = {}
    bscan_counts: Counter[str] = Counter()
    labeled_counts: Counter[str] = Counter()
    for row in run_directory.read_split():
        name = re.sub(r"#\d+$", "", row["image"].removeprefix("./"))
        splits[name] = row["split"]
        bscan_counts[name] += 1
        labeled_counts[name] += row["labeled"] == "yes"
    return splits, bscan_counts, labeled_counts


def _select_default_split(available_splits: set[str | None]) -> str:
    if "val" in available_splits:
        return "val"
    return "all" if available_splits == {None} else "train"


def _estimate_network_flops(model: Model) -> float:
    """Return the FLOPs for one scan with its Monte Carlo passes, extrapolated from a scan of `PROBE_SIZE`."""
    probe_model = Model(model.network, model.card.model_copy(update={"size": PROBE_SIZE, "layers": None}))
    with FlopCounterMode(display=False) as counter:
        list(probe_model.segment([(0, np.zeros(PROBE_SIZE, np.uint8))], "entropy"))
    flops_per_pixel = counter.get_total_flops() / math.prod(PROBE_SIZE) + FLOPS_PER_LOGIT * len(model.classes)
    return flops_per_pixel * math.prod(model.card.size) / (1 if model.network.hardware.is_cpu else ACCELERATOR_SPEEDUP)
