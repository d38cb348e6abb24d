"""Time `octseg.evaluate` on a directory of masks, beside a loop over MONAI's metrics."""

import time
from pathlib import Path

import numpy as np
from PIL import Image

import octseg
from benchmarks.reference import import_monai_metrics
from benchmarks.trainer import write_scans

CLASSES = 9


def write_masks(directory: Path, count: int) -> tuple[Path, Path]:
    """Write a data directory, and predictions whose boundaries are offset by a few pixels."""
    data, rng = write_scans(directory / "data", (496, 512), CLASSES, count, 0), np.random.default_rng(0)
    (directory / "predicted").mkdir()
    for path in (data / "masks").iterdir():
        rows = np.arange(496)[:, None] + rng.integers(-1, 2, 512).cumsum() // 3
        shifted = np.take_along_axis(np.asarray(Image.open(path)), rows.clip(0, 495), 0)
        Image.fromarray(shifted).save(directory / "predicted" / path.name)
    return data, directory / "predicted"


def time_octseg(data: Path, masks: Path) -> float:
    evaluate = octseg.evaluate  # attribute access triggers the lazy import
    start_time = time.perf_counter()
    evaluate(predictions=masks, data=data)
    return time.perf_counter() - start_time


def time_plain(data: Path, masks: Path) -> float:
    import warnings

    import torch

    metrics = import_monai_metrics()

    warnings.simplefilter("ignore")
    start_time, classes = time.perf_counter(), np.arange(1, CLASSES)[:, None, None]
    for path in masks.iterdir():
        files = path, data / "masks" / path.name
        predicted, truth = (torch.from_numpy(np.asarray(Image.open(file)) == classes)[None] for file in files)
        metrics.compute_dice(predicted, truth)
        metrics.compute_hausdorff_distance(predicted, truth, True, percentile=95)
        metrics.compute_average_surface_distance(predicted, truth, True, symmetric=True)
    return time.perf_counter() - start_time
