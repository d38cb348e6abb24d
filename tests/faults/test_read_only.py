"""Read-only directories. Root bypasses permissions, so the tests also assert that nothing was written."""

import os
from contextlib import contextmanager

import pytest

import octseg
from octseg import OctsegError
from octseg.core.data.scans import cache
from octseg.core.training import compilation
from octseg.testing.runs import train_tiny_model
from octseg.testing.steps import make_learner
from tests.faults.checks import read_results, resume_and_read_results


@contextmanager
def enforce_read_only(directory):
    """Remove write permission from `directory` recursively, and assert on exit that no size or mtime has changed.

    The mtime of a directory also detects a file that was created and then deleted.
    """

    def read_file_stats():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in (directory, *directory.rglob("*"))}

    initial_stats = read_file_stats()
    try:
        for path in initial_stats:
            path.chmod(0o555)
        yield
    finally:
        for path in initial_stats:
            path.chmod(0o755)
    assert read_file_stats() == initial_stats


@pytest.fixture
def unwritable_cache(tmp_path, monkeypatch):
    """Set `OCTSEG_CACHE` to a path whose parent is a regular file, so that even root cannot create it."""
    (tmp_path / "home").touch()
    monkeypatch.setenv("OCTSEG_CACHE", str(tmp_path / "home/cache"))


def test_read_only_data_supports_check_train_predict_and_evaluate(
    copied_manifest, config_path, reference_run, rendering_stubs, tmp_path, monkeypatch
):
    rendering_stubs.undo()
    monkeypatch.setattr(cache, "MEMORY_BYTES", 0)
    monkeypatch.setenv("OCTSEG_CACHE", str(tmp_path / "missing/parent/cache"))
    with enforce_read_only(copied_manifest.parent):
        assert not octseg.check(copied_manifest).problems
        run = octseg.train(copied_manifest, config=config_path, out=tmp_path / "run")
        octseg.predict(run, copied_manifest.parent / "images", tmp_path / "masks", device="cpu")
        assert octseg.evaluate(run, copied_manifest, split="val", device="cpu").mean_dice == run.val_dice
    assert read_results(run.path) == read_results(reference_run)
    assert len(list((tmp_path / "masks").iterdir())) == 14


def test_read_only_finished_run_supports_evaluate_and_resume(finished_run, reference_run, phantom_manifest):
    with enforce_read_only(finished_run):
        assert octseg.evaluate(finished_run, phantom_manifest, device="cpu").mean_dice >= 0
        assert resume_and_read_results(finished_run) == read_results(reference_run)


def test_train_rejects_output_directory_that_cannot_be_created(config_path, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(OctsegError, match=r"Cannot write .*another directory"):
        octseg.train(config=config_path, out=tmp_path / "file/run")
    with pytest.raises(OctsegError, match="is a file"):
        octseg.train(config=config_path, out=tmp_path / "file")


def test_small_dataset_trains_without_cache(unwritable_cache, stopped_run, reference_run):
    assert resume_and_read_results(stopped_run) == read_results(reference_run)


def test_unwritable_cache_error_names_environment_variable(unwritable_cache, phantom_manifest, tmp_path, monkeypatch):
    with pytest.raises(OctsegError, match="OCTSEG_CACHE"):
        train_tiny_model(phantom_manifest, tmp_path / "run", method="usls-cached")
    monkeypatch.setattr(cache, "MEMORY_BYTES", 0)
    with pytest.raises(OctsegError, match="OCTSEG_CACHE"):
        train_tiny_model(phantom_manifest, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_compilation_does_not_use_unwritable_cache(unwritable_cache, monkeypatch):
    learner = make_learner("supervised")
    monkeypatch.delenv("TORCHINDUCTOR_CACHE_DIR", raising=False)
    compilation.set_compiled(learner, True)
    assert os.environ["OCTSEG_CACHE"] not in os.environ.get("TORCHINDUCTOR_CACHE_DIR", "")
