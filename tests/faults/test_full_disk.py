"""A full disk, simulated with `RLIMIT_FSIZE`: once the process opens a selected file, its further writes fail."""

import errno
import os
import re
from functools import partial

import pytest

from octseg.core.data.scans import cache
from octseg.core.runs.checkpoint import Checkpoint
from tests.faults.checks import read_results, resume_and_read_results
from tests.faults.processes import STOP_STEP, TINY_DEMO_ARGUMENTS, requires_fork, run_training_process
from tests.helpers import snapshot_directory

resource = pytest.importorskip("resource")
pytestmark = requires_fork


def simulate_full_disk(file_pattern, file_event, path):
    cache.MEMORY_BYTES = 0 if "scans" in file_pattern else cache.MEMORY_BYTES
    if re.fullmatch(rf"\d+ open {file_pattern}", file_event):
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
        if path.name == ".lock":  # the lock file is empty, so only its creation can fail
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def train_until_disk_full(arguments, file_pattern):
    """Return the error message of a run whose writes fail once it opens a file matching `file_pattern`."""
    exit_code, output = run_training_process(arguments, partial(simulate_full_disk, file_pattern))
    assert (exit_code, "Traceback" in output) == (2, False), output
    return output.splitlines()[-1]


@pytest.mark.parametrize(
    ("file_name", "expected_step"),
    [
        ("checkpoint.safetensors", STOP_STEP),
        ("model.safetensors", STOP_STEP + 1),
        ("metrics.csv", STOP_STEP + 1),
        ("events.out.tfevents", STOP_STEP),
        ("overlay.png", 7),
        ("report.html", 7),
        ("summary.json", 7),
    ],
)
def test_full_disk_preserves_last_checkpoint_and_prints_resume_hint(
    file_name, expected_step, stopped_run, reference_run, rendering_stubs
):
    if file_name in ("overlay.png", "report.html"):
        rendering_stubs.undo()
    if "events" in file_name:
        pytest.importorskip("tensorboard")
    message = train_until_disk_full(["--resume", "--out", stopped_run], rf"\.?{file_name}.*")
    expected_name = "tensorboard" if "events" in file_name else file_name
    resume_hint = f"--resume --out {re.escape(str(stopped_run))}"
    assert re.search(f"Cannot write .*{expected_name}.*Free some space.*{resume_hint}", message)
    assert Checkpoint.read_file(stopped_run / "checkpoint.safetensors").history.step == expected_step
    assert not list(stopped_run.glob("*.partial"))
    assert resume_and_read_results(stopped_run) == read_results(reference_run)


@pytest.mark.parametrize("file_pattern", [r"\.lock", r".*\.scans\.partial"])
def test_full_disk_at_lock_or_scan_cache_leaves_run_unchanged(file_pattern, stopped_run, tmp_path, monkeypatch):
    monkeypatch.setenv("OCTSEG_CACHE", str(tmp_path / "cache"))
    snapshot = snapshot_directory(stopped_run)
    message = train_until_disk_full(["--resume", "--out", stopped_run], file_pattern)
    assert re.search("Cannot .*(Free some space|OCTSEG_CACHE)", message)
    assert (snapshot_directory(stopped_run), snapshot_directory(tmp_path / "cache")) == (snapshot, {})


def test_overwrite_preserves_previous_run_when_config_write_fails(config_path, finished_run):
    snapshot = snapshot_directory(finished_run)
    arguments = ["--config", config_path, "--out", finished_run, "--overwrite"]
    assert "Free some space" in train_until_disk_full(arguments, r"\.+config\.toml.*")
    assert snapshot_directory(finished_run) == snapshot


@pytest.mark.parametrize(
    ("file_pattern", "expected_location"), [(r"001\.png", "TMPDIR"), (r"\.001\.png\.partial", "001.png")]
)
def test_demo_reports_location_of_failed_phantom_write(file_pattern, expected_location, tmp_path):
    assert expected_location in train_until_disk_full([*TINY_DEMO_ARGUMENTS, "--out", tmp_path / "out"], file_pattern)
