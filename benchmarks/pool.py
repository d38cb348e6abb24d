"""Loading time, memory and step time as the unlabeled pool grows."""

import re
from dataclasses import dataclass
from pathlib import Path

from benchmarks.trainer import time_octseg
from benchmarks.workloads import Workload

# A cheap step, so that the cost of loading scans is measurable.
WORKLOAD = Workload("mean-teacher", "unet", (256, 256), 4, (6, 6), (2, 2), {"width": 4})
FILE_SIZE = (128, 192)


@dataclass(frozen=True)
class PoolTiming:
    start: float
    step: float
    anonymous: float
    """Anonymous resident memory after training, in bytes."""


def time_pool(data: Path, device: str, launch_time: float, seconds: float) -> PoolTiming:
    timing = time_octseg(WORKLOAD, device, launch_time, seconds, data, {})
    status = Path("/proc/self/status")
    match = re.search(r"RssAnon:\s*(\d+)", status.read_text()) if status.exists() else None
    return PoolTiming(timing.start, timing.step, 1024 * int(match[1]) if match else float("nan"))
