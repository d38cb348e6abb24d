"""Fixtures for a tiny run of the default two-stage method, both finished and interrupted in its second stage."""

import shutil
import signal

import pytest

import octseg
from octseg.core.workflows import train as train_workflow
from tests.faults.processes import STOP_STEP, write_stub_overlay, write_stub_report

TRAINING_CONFIG = """
steps = 8
size = [32, 48]
batch = [2, 2]
device = "cpu"
precision = "float32"
backbone = { name = "unet", width = 2 }
validation = { every = 3 }
"""


@pytest.fixture(autouse=True)
def rendering_stubs():
    """Stub the overlay and the report, which take half of a tiny run's time. `undo()` restores both."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train_workflow, "draw_overlay", write_stub_overlay)
        patch.setattr(train_workflow, "write_training_report", write_stub_report)
        yield patch


@pytest.fixture(scope="session")
def config_path(phantom_manifest, tmp_path_factory):
    """A file with `TRAINING_CONFIG` and `data` set to the phantoms."""
    path = tmp_path_factory.mktemp("settings") / "training.toml"
    path.write_text(f"data = '{phantom_manifest}'{TRAINING_CONFIG}")
    return path


@pytest.fixture(scope="session")
def reference_run(config_path, tmp_path_factory):
    """The directory of an uninterrupted run. Tests that modify it use `finished_run`."""
    return octseg.train(config=config_path, out=tmp_path_factory.mktemp("reference")).path


@pytest.fixture(scope="session")
def shared_stopped_run(config_path, tmp_path_factory):
    """The directory of a run that received SIGTERM at `STOP_STEP`. Tests that modify it use `stopped_run`."""

    def send_sigterm_at_stop_step(progress):
        if (progress.task, progress.done) == ("Training", STOP_STEP):
            signal.raise_signal(signal.SIGTERM)

    run_directory = tmp_path_factory.mktemp("stopped")
    with pytest.raises(octseg.Interrupted):
        octseg.train(config=config_path, out=run_directory, progress=send_sigterm_at_stop_step)
    return run_directory


@pytest.fixture
def stopped_run(shared_stopped_run, tmp_path):
    return shutil.copytree(shared_stopped_run, tmp_path / "stopped")


@pytest.fixture
def finished_run(reference_run, tmp_path):
    return shutil.copytree(reference_run, tmp_path / "finished")


@pytest.fixture
def copied_manifest(phantom_manifest, tmp_path):
    """The manifest of a per-test copy of the run's dataset."""
    return shutil.copytree(phantom_manifest.parent, tmp_path / "data") / phantom_manifest.name
