"""Run a measurement in a separate process, so that no tuning, cache or memory peak carries over."""

import multiprocessing
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple


@dataclass(frozen=True)
class Timing:
    step: float
    """Seconds."""
    start: float
    """Seconds from the launch of the process to the end of its first step."""
    memory: float
    """Peak bytes: reserved on CUDA, else resident."""


class ProcessTime(NamedTuple):
    wall: float
    cpu: float


def time_python(*arguments: object) -> ProcessTime:
    """Time a new interpreter that runs with `arguments`, including its imports."""
    before, start_time = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    wall, after = time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN)
    return ProcessTime(wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def time_command(*arguments: object) -> ProcessTime:
    return time_python("-m", "octseg", *arguments)


def run_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


class Stopwatch:
    """Call `record_step` after each step. It synchronizes the device only between blocks, as a real run does."""

    def __init__(self, device: str, launch_time: float, seconds: float) -> None:
        self.device, self.launch_time, self.seconds = device, launch_time, seconds
        self.block_size, self.warmup_steps = (1, 2) if device == "cpu" else (20, 20)
        self.first_step_time, self.step_count = 0.0, 0
        self.block_end_times: list[float] = []

    def record_step(self, is_timed: bool = True) -> bool:
        """Return whether the timing is complete. Steps with `is_timed=False` count only toward the start-up time."""
        self.first_step_time = self.first_step_time or self._read_clock()
        self.step_count += is_timed
        if is_timed and self.step_count >= self.warmup_steps and self.step_count % self.block_size == 0:
            self.block_end_times.append(self._read_clock())
        return len(self.block_end_times) > 3 and self.block_end_times[-1] - self.block_end_times[0] > self.seconds

    def get_timing(self) -> Timing:
        import torch

        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        memory = torch.cuda.max_memory_reserved() if self.device == "cuda" else resident
        step = statistics.median(b - a for a, b in pairwise(self.block_end_times)) / self.block_size
        return Timing(step, self.first_step_time - self.launch_time, memory)

    def _read_clock(self) -> float:
        import torch

        if self.device != "cpu":
            torch.accelerator.synchronize()
        return time.time()
