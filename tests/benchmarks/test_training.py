"""Smoke tests of the benchmarks. Their timings are never asserted."""

import time
from dataclasses import replace

import pytest

from benchmarks.plain import PlainLoop
from benchmarks.trainer import time_octseg, write_scans
from benchmarks.workloads import build_workloads
from tests.helpers import list_built_in_names


def make_tiny_workload(name):
    return replace(build_workloads()[name], size=(32, 32), backbone_options={"width": 2})


@pytest.mark.parametrize("method", list_built_in_names("methods"))
def test_plain_loop_updates_weights(method):
    loop = PlainLoop(make_tiny_workload(method), "cpu")
    before = next(loop.student.parameters()).clone()
    loop.run_step()
    assert 0 < (next(loop.student.parameters()) - before).abs().max() < 1


def test_time_octseg_returns_positive_step_time(tmp_path):
    data = write_scans(tmp_path / "data", (32, 32), 4, 4, 4)
    assert time_octseg(make_tiny_workload("usls-cached"), "cpu", time.time(), 0, data, {}).step > 0
