"""Derive defaults for unspecified settings from the dataset and the device."""

import logging
import math
import statistics
from collections import Counter
from collections.abc import Sequence

from octseg.configs.settings import Settings
from octseg.core.data.codes import NO_LABEL
from octseg.core.data.dataset import Dataset
from octseg.core.data.labels.statistics import MaskStatistics
from octseg.core.runtime.device import Hardware
from octseg.core.transforms.flatten import OVERSAMPLING

log = logging.getLogger("octseg")
MIN_CLASS_ROWS = 4
"""The mean thickness in rows that the thinnest class should have after resizing."""
GPU_PIXELS, GPU_MINUTES = 2**17, 15.0
CPU_PIXELS, CPU_MINUTES = 2**15, 30.0
CPU_BATCH_PIXELS, DEMO_BATCH = 75_000, (4, 1)
DEMO_PIXELS, DEMO_MINUTES, DEMO_STEPS = 64 * 96, 3.5, 600


def select_image_size(
    settings: Settings, hardware: Hardware, mask_statistics: Sequence[MaskStatistics]
) -> tuple[int, int]:
    """Return `settings.size`, or else a (height, width) with the scans' aspect ratio within a pixel budget.

    The height is increased if the thinnest class would cover fewer than `MIN_CLASS_ROWS` rows.
    """
    if settings.size:
        return settings.size
    pixel_budget = _get_pixel_budget(settings, hardware)
    height, width = (statistics.median(mask.shape[axis] for mask in mask_statistics) for axis in (0, 1))
    thickness_sums, run_counts = Counter[int](), Counter[int]()
    for mask in mask_statistics:
        thickness_sums.update({code: count / mask.shape[0] for code, count in mask.counts.items()})
        run_counts.update(mask.vertical_run_counts)
    min_relative_thickness = min(thickness_sums[code] / run_counts[code] for code in run_counts if code != NO_LABEL)
    row_count = proportional_row_count = min(math.sqrt(pixel_budget * height / width), height)
    if settings.data:  # thin layers may use up to 4 times the pixel budget, at a height of 3 times the width
        row_count = max(row_count, min(MIN_CLASS_ROWS / min_relative_thickness, math.sqrt(12 * pixel_budget)))
    row_count = _round_side_length(min(row_count, height))
    min_column_count = row_count / 3
    if settings.flatten:  # a band of about half the scan's height needs half the rows for the same layers
        row_count = _round_side_length(max(proportional_row_count, row_count / OVERSAMPLING))
    size = row_count, _round_side_length(min(max(pixel_budget / row_count, min_column_count), width))
    log.info("Selected --size %dx%d for scans of about %dx%d on %s.", *size, height, width, hardware.device)
    return size


def _get_pixel_budget(settings: Settings, hardware: Hardware) -> float:
    """Return the pixels per image. On a CPU, a longer time budget is divided equally between resolution and steps."""
    if not hardware.is_cpu:
        return GPU_PIXELS
    if not settings.data:
        return DEMO_PIXELS
    return min(GPU_PIXELS, CPU_PIXELS * math.sqrt((settings.minutes or CPU_MINUTES) / CPU_MINUTES))


def _round_side_length(length: float) -> int:
    return 32 * max(2, round(length / 32))


def apply_shape_defaults(settings: Settings, hardware: Hardware, size: tuple[int, int]) -> Settings:
    """Return `settings` with `size`, and with defaults for `augment.crop` and `batch` that suit that size."""
    crop, batch = settings.augment.crop, settings.batch
    if crop is None:
        is_enlarged = not settings.size and math.prod(size) > 1.4 * _get_pixel_budget(settings, hardware)
        crop = 0.5 if is_enlarged and not settings.flatten else 1.0
        if crop < 1:
            log.info("Selected --set augment.crop=%g: each step uses that fraction of a scan's A-scans.", crop)
    augment_settings = settings.augment.model_copy(update={"crop": crop})
    if batch is None:
        scan_count = (
            min(max(round(CPU_BATCH_PIXELS / (size[0] * augment_settings.get_crop_width(size[1]))), 2), 4)
            if hardware.is_cpu
            else 6
        )
        batch = (scan_count, scan_count) if settings.data or not hardware.is_cpu else DEMO_BATCH
        log.info("Selected --batch %d+%d (labeled + unlabeled scans per step).", *batch)
    return settings.model_copy(update={"size": size, "augment": augment_settings, "batch": batch})


def get_validation_interval(settings: Settings, step_count: int) -> int:
    return settings.validation.every or max(50, step_count // 20)


def get_default_minutes(settings: Settings, hardware: Hardware) -> float:
    return DEMO_MINUTES if not settings.data else CPU_MINUTES if hardware.is_cpu else GPU_MINUTES


def compute_max_steps(settings: Settings, dataset: Dataset) -> int:
    """Return the maximum step count of a run without `--steps` or `--minutes`: about 200 epochs."""
    assert settings.batch
    step_count = 200 * (len(dataset.labeled_indices) + len(dataset.unlabeled_indices)) // sum(settings.batch)
    return min(max(step_count, 3000), 30000) if settings.data else DEMO_STEPS
