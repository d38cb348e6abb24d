import time

import pytest
import torch

from octseg.core.runtime import thread_balancer
from octseg.core.runtime.thread_balancer import CpuSample, ThreadBalancer


@pytest.fixture
def four_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(1)


def record_thread_counts(monkeypatch, cpu_count, other_loads):
    """Return the thread count after each second in which other processes use `other_loads[i]` CPUs."""
    start_time = time.monotonic() - 100
    samples = (CpuSample(start_time + i, cpu_count, sum(other_loads[:i])) for i in range(len(other_loads) + 1))
    monkeypatch.setattr(thread_balancer, "sample_cpus", samples.__next__)
    thread_counts = []
    with ThreadBalancer() as balancer:
        for _ in other_loads:
            balancer.update_thread_count()
            thread_counts.append(torch.get_num_threads())
    return thread_counts


@pytest.mark.parametrize(("cpu_count", "expected"), [(4, [4, 3, 1, 4, 2]), (8, [4, 4, 1, 4, 4])])
def test_thread_count_follows_free_cpus_and_is_restored(cpu_count, expected, four_threads, monkeypatch):
    assert record_thread_counts(monkeypatch, cpu_count, [0.2, 0.8, 9.0, 0.0, 2.0]) == expected
    assert torch.get_num_threads() == 4


def test_omp_num_threads_disables_balancing(four_threads, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert record_thread_counts(monkeypatch, 4, [3.0, 3.0]) == [4, 4]
