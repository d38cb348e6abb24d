"""Time `octseg.train` itself: sampling, augmentation, the weight average and logging included."""

import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import octseg
from benchmarks.timing import Stopwatch, Timing
from benchmarks.workloads import Workload
from octseg.core.data.phantom import generate_phantom

STEPS = 100_000
FIRST_STAGE_SETTINGS = dict.fromkeys(("usls", "usls-cached", "plain-sls"), "method.teacher_share")
FIRST_STAGE_SETTINGS |= dict.fromkeys(("bcp", "strip-match"), "method.first_share")
"""Per two-stage method, the setting for the first stage's fraction of the steps."""


class TimingComplete(Exception):
    """Raised from the progress callback to end a run."""


def write_scans(directory: Path, size: tuple[int, int], classes: int, labeled: int, unlabeled: int) -> Path:
    """Write phantoms labeled with `classes` horizontal bands. After the first 64, they are shifted copies."""
    phantoms = [
        generate_phantom(np.random.default_rng(seed), size).pixels for seed in range(min(64, labeled + unlabeled))
    ]
    bands = Image.fromarray((np.arange(size[0]) * classes // size[0]).astype(np.uint8)[:, None].repeat(size[1], 1))
    for name in ("images", "masks"):
        (directory / name).mkdir(parents=True)
    for index in range(labeled + unlabeled):
        pixels = np.roll(phantoms[index % 64], divmod(index // 64, size[1]), (0, 1))
        Image.fromarray(pixels).save(directory / "images" / f"{index}.png", compress_level=1)
        if index < labeled:
            bands.save(directory / "masks" / f"{index}.png")
    return directory


def time_octseg(
    workload: Workload, device: str, launch_time: float, seconds: float, data: Path, extra: dict[str, Any]
) -> Timing:
    """Time the last stage, after one step of any first stage and after all soft labels are cached."""
    stopwatch, skipped_steps = Stopwatch(device, launch_time, seconds), 0
    settings = {f"backbone.{key}": value for key, value in workload.backbone_options.items()}
    settings |= {"flatten": False} | extra  # the plain loops do not flatten either
    if workload.method.endswith("-cached"):
        unlabeled = len(list((data / "images").iterdir())) // 2
        skipped_steps += unlabeled // workload.get_batch_size(device)[1]
    if workload.method in FIRST_STAGE_SETTINGS:
        settings[FIRST_STAGE_SETTINGS[workload.method]] = 1 / STEPS
        skipped_steps += 1

    def report_progress(progress: octseg.Progress) -> None:
        if progress.task == "Training" and stopwatch.record_step(is_timed=progress.done > skipped_steps):
            raise TimingComplete

    with tempfile.TemporaryDirectory() as out, suppress(TimingComplete):
        names = {"method": workload.method, "backbone": workload.backbone, "uncertainty": workload.uncertainty}
        shapes = {"size": workload.size, "batch": workload.get_batch_size(device), "steps": STEPS, "device": device}
        octseg.train(data, out=out, settings=names | shapes | settings, progress=report_progress)
    return stopwatch.get_timing()
