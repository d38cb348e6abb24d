"""Two processes contend for the same run directory."""

import os
import re
import signal
import time
from datetime import datetime
from functools import partial
from unittest.mock import Mock

import pytest

import octseg
from octseg import OctsegError
from octseg.core.runs import lock
from octseg.core.training.setup import job
from tests.faults.checks import read_results
from tests.faults.processes import requires_fork, start_training_process
from tests.helpers import snapshot_directory


def pause_on_event(event_pattern, matched_events, file_event, path):
    """Block until SIGUSR1 at the first `file_event` that matches `event_pattern`."""
    if re.fullmatch(event_pattern, file_event) and not matched_events:
        matched_events.append(file_event)
        received_signals = []  # a handler, because any thread may receive the signal
        signal.signal(signal.SIGUSR1, lambda number, _: received_signals.append(number))
        os.write(1, b"paused\n")
        while not received_signals:
            time.sleep(0.01)


@requires_fork
@pytest.mark.parametrize(
    ("first_process_flags", "event_pattern"),
    [
        ([], r"0 open phantoms\.csv"),
        (["--resume"], r"0 open config\.toml"),
        (["--resume"], r"7 open \.model\.safetensors\.partial"),
        (["--overwrite"], r"0 os.remove model\.safetensors"),
    ],
)
def test_second_process_is_rejected_before_loading_data(
    first_process_flags, event_pattern, config_path, stopped_run, reference_run, tmp_path, monkeypatch
):
    run_directory = stopped_run if first_process_flags else tmp_path / "new"
    load_calls = []
    monkeypatch.setattr(job, "load_dataset", lambda *arguments: load_calls.append(arguments))
    arguments = ["--config", config_path, "--out", run_directory, *first_process_flags]
    with start_training_process(arguments, partial(pause_on_event, event_pattern, [])) as (process, output_stream):
        assert "paused\n" in output_stream
        snapshot = snapshot_directory(run_directory)
        for second_process_options in ({}, {"resume": True}, {"overwrite": True}):
            with pytest.raises(OctsegError, match="Another process is training"):
                octseg.train(config=config_path, out=run_directory, **second_process_options)
        assert (snapshot_directory(run_directory), load_calls) == (snapshot, [])
        os.kill(process.pid, signal.SIGUSR1)
        output = output_stream.read()
        process.join()
        assert process.exitcode == 0, output
    assert read_results(run_directory) == read_results(reference_run)


def test_runs_started_in_same_second_get_distinct_default_directories(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lock, "datetime", Mock(now=lambda: datetime(2026, 1, 2, 3, 4, 5)))
    candidate_paths = lock.generate_default_paths("tcus")
    contended_path = next(candidate_paths)  # generated before the first run creates it
    with (
        lock.lock_run_directory(lock.generate_default_paths("tcus")) as first_directory,
        lock.lock_run_directory([contended_path, next(candidate_paths)]) as second_directory,
    ):
        assert [first_directory.name, second_directory.name] == ["20260102-030405-tcus", "20260102-030405-tcus-2"]
        assert (first_directory / ".lock").exists()
    assert list(tmp_path.iterdir()) == []


def test_default_output_directory_is_under_runs(config_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert re.fullmatch(r"runs/\d{8}-\d{6}-strip-match", octseg.train(config=config_path, steps=2).path.as_posix())
