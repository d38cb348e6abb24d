"""Limit torch's threads to the CPUs that other processes leave free.

OpenMP threads wait for each other after every operator, so one thread that shares its CPU slows all of them down.
"""

import logging
import os
import time
from typing import NamedTuple, Self

import psutil
import torch

log = logging.getLogger("octseg")
INTERVAL_SECONDS = 1.0


class CpuSample(NamedTuple):
    wall_seconds: float
    cpu_count: int
    other_seconds: float
    """Cumulative CPU time of other processes, without low-priority ones, on the CPUs that this process may use."""


def sample_cpus() -> CpuSample:
    cpus = psutil.cpu_times(percpu=True)
    if hasattr(os, "sched_getaffinity"):
        affinity = os.sched_getaffinity(0)
        if max(affinity) < len(cpus):  # otherwise a container has renumbered them, and lists only its own
            cpus = [cpus[index] for index in affinity]
    return CpuSample(time.monotonic(), len(cpus), sum(cpu.user + cpu.system for cpu in cpus) - time.process_time())


class ThreadBalancer:
    """Inside its `with` block, `update_thread_count` adapts torch's thread count, unless OMP_NUM_THREADS is set."""

    def __init__(self) -> None:
        self._previous: CpuSample | None = None
        self._has_logged = False

    def __enter__(self) -> Self:
        self._max_threads = torch.get_num_threads()
        self._previous = None if "OMP_NUM_THREADS" in os.environ else sample_cpus()
        return self

    def __exit__(self, *_: object) -> None:
        self._previous = None
        self._set_thread_count(self._max_threads)

    def update_thread_count(self) -> None:
        previous = self._previous
        if not previous or time.monotonic() - previous.wall_seconds < INTERVAL_SECONDS:
            return
        self._previous = current = sample_cpus()
        other_load = (current.other_seconds - previous.other_seconds) / (current.wall_seconds - previous.wall_seconds)
        thread_count = max(1, min(round(current.cpu_count - other_load), self._max_threads))
        if thread_count < self._max_threads and not self._has_logged:
            log.info("Other processes are using the CPU, so training uses fewer threads while they run.")
            self._has_logged = True
        self._set_thread_count(thread_count)

    def _set_thread_count(self, thread_count: int) -> None:
        if thread_count != torch.get_num_threads():
            torch.set_num_threads(thread_count)
