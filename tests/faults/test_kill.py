"""`--resume` recovers a run that received SIGKILL at any point.

Only file operations modify a run directory, so the process sends itself SIGKILL immediately before a selected one.
This can reach every state that a kill can leave on disk, and is deterministic across machines.
"""

import os
import random
import re
import shutil
import signal
from functools import partial

import pytest

import octseg
from octseg.core.workflows import train as train_workflow
from tests.faults.checks import read_results, resume_and_read_results
from tests.faults.processes import TINY_DEMO_ARGUMENTS, requires_fork, run_training_process, write_minimal_phantoms
from tests.helpers import read_rows, snapshot_directory

pytestmark = [requires_fork, pytest.mark.xdist_group("kills")]
EVENT_PATTERN_BY_PHASE = {
    "start-up": r"0 open \d+\.png",
    "creation": r"0 (os.mkdir out|open \.lock|\S+ \.+config\.toml.*)",
    "split": r"0 \S+ \.split\.csv\.partial",
    "checkpoint": r"[1-7] (open|os.rename) \.checkpoint\.safetensors\.partial",
    "model": r"[1-7] \S+ \.model\.safetensors\.partial",
    "metrics": r"[1-7] \S+ \.metrics\.csv\.partial",
    "stage-boundary": r"4 os.remove \.metrics\.csv\.partial",
    "validation": r"[346] open \d+\.png",
    "model-selection": r"8 \S+ \.(model\.safetensors|metrics\.csv)\.partial",
    "report": r"8 \S+ \.(overlay\.png|report\.html)\.partial",
    "summary": r"8 (open|os.rename) \.summary\.json\.partial",
    "cleanup": r"8 os.remove checkpoint\.safetensors",
    "removal": r"0 os.remove (checkpoint\.safetensors|model\.safetensors|metrics\.csv|split\.csv)",
    "replacement": r"0 os.rename \.config\.toml\.next",
}
KILL_CASES = [
    *(("new", phase) for phase in EVENT_PATTERN_BY_PHASE if phase not in ("removal", "replacement")),
    *(("resume", phase) for phase in ("start-up", "checkpoint", "validation", "report")),
    *(("overwrite", phase) for phase in ("removal", "replacement", "split", "checkpoint")),
]


def print_file_event(file_event, path):
    os.write(1, f"file_event {file_event}\n".encode(errors="replace"))


def kill_on_event(event_pattern, file_event, path):
    if re.fullmatch(event_pattern, file_event):
        if "os.rename" in file_event and path.suffix == ".partial":  # simulate an incomplete write
            os.truncate(path, path.stat().st_size // 2)
        os.kill(os.getpid(), signal.SIGKILL)


def train_until_killed(arguments, event_pattern):
    exit_code, output = run_training_process(arguments, partial(kill_on_event, event_pattern))
    assert exit_code == -signal.SIGKILL, output


def list_file_names(directory):
    return sorted(path.name for path in directory.iterdir())


def read_files_by_relative_path(directory):
    return {path.relative_to(directory): content for path, content in snapshot_directory(directory).items()}


@pytest.fixture(scope="module")
def previous_run(config_path, shared_stopped_run, tmp_path_factory):
    """A run to overwrite. It has different settings, and every file that a run directory can contain."""
    run = octseg.train(config=config_path, out=tmp_path_factory.mktemp("previous"), steps=2, labeled=2, seed=1)
    shutil.copy(shared_stopped_run / "checkpoint.safetensors", run.path)
    return run.path


@pytest.fixture(scope="module")
def command_factory(config_path, shared_stopped_run, previous_run):
    """A function that prepares `run_directory` for `mode` (new, resume or overwrite) and returns the CLI arguments."""

    def prepare_command(mode, run_directory):
        if mode != "new":
            shutil.copytree(shared_stopped_run if mode == "resume" else previous_run, run_directory)
        return ["--config", config_path, "--out", run_directory, *([] if mode == "new" else [f"--{mode}"])]

    return prepare_command


@pytest.fixture(scope="module")
def file_events(command_factory, tmp_path_factory):
    """The file events of an `--overwrite` run, which are a superset of those of the other modes."""
    arguments = command_factory("overwrite", tmp_path_factory.mktemp("events") / "out")
    exit_code, output = run_training_process(arguments, print_file_event)
    assert exit_code == 0, output
    return sorted(set(re.findall(r"file_event (.*)", output)))


@pytest.mark.parametrize(("mode", "phase"), KILL_CASES)
def test_killed_run_resumes_to_identical_files(
    mode, phase, command_factory, file_events, config_path, reference_run, rendering_stubs, tmp_path
):
    if phase == "report":
        rendering_stubs.undo()
    run_directory = tmp_path / "out"
    completed_steps = tuple("12345") if mode == "resume" else ()
    candidate_events = [
        event
        for event in file_events
        if re.fullmatch(EVENT_PATTERN_BY_PHASE[phase], event) and not event.startswith(completed_steps)
    ]
    kill_event = random.Random(f"{mode} {phase}").choice(candidate_events)
    train_until_killed(command_factory(mode, run_directory), re.escape(kill_event))
    resume_arguments = {} if (run_directory / "config.toml").exists() else {"config": config_path}
    assert resume_and_read_results(run_directory, **resume_arguments) == read_results(reference_run), kill_event
    assert list_file_names(run_directory) == list_file_names(reference_run), kill_event


def test_overwrite_killed_before_config_write_preserves_previous_run(command_factory, previous_run, tmp_path):
    train_until_killed(command_factory("overwrite", tmp_path / "out"), r"0 os.rename \.\.config\.toml\.next\.partial")
    assert resume_and_read_results(tmp_path / "out") == read_results(previous_run)


def test_run_killed_after_early_stopping_ends_at_same_step(config_path, tmp_path):
    early_stopping = {"every": 1, "patience": 1, "metric": "loss"}
    settings = {"validation": early_stopping, "optimizer.lr": 0.3, "average": 0, "method.first_share": 0.01}
    uninterrupted_run = octseg.train(config=config_path, out=tmp_path / "a", steps=200, settings=settings)
    assert uninterrupted_run.steps < 200
    train_until_killed(["--config", tmp_path / "a/config.toml", "--out", tmp_path / "b"], r".* \.overlay\.png\.partial")
    assert resume_and_read_results(tmp_path / "b") == read_results(uninterrupted_run.path)


def test_demo_killed_during_phantom_copy_has_all_phantoms_after_resume(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(train_workflow, "write_phantoms", write_minimal_phantoms)
    run_directory = tmp_path / "out"
    train_until_killed([*TINY_DEMO_ARGUMENTS, "--out", run_directory], r"0 os.rename \.002\.png\.partial")
    assert octseg.train(out=run_directory, resume=True).test_dice is not None
    expected_directory = write_minimal_phantoms(tmp_path / "expected").parent
    assert read_files_by_relative_path(run_directory / "phantoms") == read_files_by_relative_path(expected_directory)


def test_resume_without_checkpoint_restarts_training(stopped_run, reference_run):
    (stopped_run / "checkpoint.safetensors").unlink()
    assert resume_and_read_results(stopped_run, settings={"graph": False}) == read_results(reference_run)


def test_tensorboard_log_has_each_step_once_after_kill(command_factory, reference_run, tmp_path):
    event_accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    train_until_killed(command_factory("new", tmp_path / "out"), r"6 open \.checkpoint\.safetensors\.partial")
    resume_and_read_results(tmp_path / "out")
    loss_events = event_accumulator.EventAccumulator(str(tmp_path / "out/tensorboard")).Reload().Scalars("loss")
    expected_rows = read_rows(reference_run / "metrics.csv")
    assert [event.step for event in loss_events] == [int(row["step"]) for row in expected_rows]
    assert [event.value for event in loss_events] == pytest.approx([float(row["loss"]) for row in expected_rows])


def test_rejected_command_does_not_complete_killed_overwrite(command_factory, config_path, tmp_path):
    train_until_killed(command_factory("overwrite", tmp_path / "out"), r"0 os.remove summary\.json")
    snapshot = snapshot_directory(tmp_path / "out")
    with pytest.raises(octseg.OctsegError, match="already contains a run"):
        octseg.train(config=config_path, out=tmp_path / "out")
    assert snapshot_directory(tmp_path / "out") == snapshot
