"""Output writing with a read-only run, a concurrent writer, or a full disk."""

import shutil
import sys
from contextlib import contextmanager

import numpy as np
import pytest

import octseg
from octseg import OctsegError
from tests.helpers import make_banded_mask, make_noise_image, save_image, snapshot_directory


@contextmanager
def limit_file_size(max_bytes):
    """Simulate a full disk: make every write beyond the first `max_bytes` of a file fail."""
    resource = pytest.importorskip("resource")
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", True)  # an import would leave a truncated file
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def test_commands_do_not_write_to_read_only_run(trained_run, phantom_manifest, tmp_path):
    run_directory = shutil.copytree(trained_run.path, tmp_path / "run")
    for path in [*run_directory.rglob("*"), run_directory]:
        path.chmod(0o555 if path.is_dir() else 0o444)
    # Root ignores permissions, so compare the contents too.
    before = snapshot_directory(run_directory), run_directory.stat().st_mtime_ns
    assert octseg.predict(run_directory, phantom_manifest.parent / "images/000.png", tmp_path / "masks").masks
    assert octseg.evaluate(run_directory, phantom_manifest, confident=False).mean_dice > 0
    assert octseg.suggest(run_directory, phantom_manifest, 1, tmp_path / "next").scans
    assert octseg.report(run_directory, out=tmp_path / "page.html", scans=1).scores
    assert (snapshot_directory(run_directory), run_directory.stat().st_mtime_ns) == before


@pytest.mark.parametrize(
    ("command", "file_name", "message"),
    [
        ("predict", "000.png", "exists already"),
        ("suggest", "data.csv", "not empty"),
        ("measure", "measurements.csv", "exists already"),
    ],
)
def test_concurrently_written_file_is_not_overwritten(
    trained_run, phantom_manifest, tmp_path, command, file_name, message
):
    arguments = {
        "predict": (trained_run, phantom_manifest.parent / "images/000.png"),
        "suggest": (trained_run, phantom_manifest, 1),
        "measure": (phantom_manifest.parent / "masks/000.png",),
    }
    concurrent_file = tmp_path / file_name
    with pytest.raises(OctsegError, match=message):
        getattr(octseg, command)(
            *arguments[command], tmp_path, progress=lambda _: concurrent_file.write_text("concurrent")
        )
    assert concurrent_file.read_text() == "concurrent"


@pytest.mark.parametrize(("scan_name", "mask_name"), [("a.png", "a.png"), ("a.npy", "a.nii.gz")])
def test_full_disk_leaves_no_partial_mask(trained_run, tmp_path, scan_name, mask_name):
    save_image(tmp_path / "a.png", make_noise_image(0))
    np.save(tmp_path / "a.npy", make_noise_image(0, (2, 40, 48)))
    with pytest.raises(OctsegError, match=f"Cannot write .*{mask_name}: .*Free some space"), limit_file_size(64):
        octseg.predict(trained_run, tmp_path / scan_name, tmp_path / "out")
    assert not snapshot_directory(tmp_path / "out")


def test_full_disk_leaves_existing_table_intact(tmp_path):
    mask = save_image(tmp_path / "a.png", make_banded_mask([0, 1]))
    (tmp_path / "dataset.toml").write_text("layers = []")
    octseg.measure(mask, tmp_path / "out")
    before = snapshot_directory(tmp_path / "out")
    with pytest.raises(OctsegError, match=r"Cannot write .*measurements\.csv"), limit_file_size(64):
        octseg.measure(mask, tmp_path / "out", overwrite=True)
    assert snapshot_directory(tmp_path / "out") == before
