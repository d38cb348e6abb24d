"""Backward compatibility: runs written by earlier releases must load. Never regenerate the stored files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import octseg


@pytest.fixture(params=["0.1.0", "0.2.0", "0.3.0", "0.4.0"])
def release_directory(request, tmp_path):
    """A copy of one release's files. Their config and tensor formats are (1, 1), (2, 1), (2, 2) and (3, 3)."""
    return shutil.copytree(Path(__file__).parents[2] / "stored" / request.param, tmp_path / "stored")


def test_finished_run_reproduces_stored_mask_and_dice(release_directory):
    scan = np.asarray(Image.open(release_directory / "data/images/003.png"))
    mask = octseg.load(release_directory / "finished", "cpu").predict(scan)
    assert (mask == np.asarray(Image.open(release_directory / "predicted.png"))).mean() > 0.99
    run = octseg.train(out=release_directory / "finished", resume=True)
    scores = octseg.evaluate(run, release_directory / "data/phantoms.csv", split="val", device="cpu")
    assert scores.mean_dice == pytest.approx(run.val_dice, abs=0.01)


def test_resumed_run_matches_uninterrupted_run(release_directory):
    resumed = octseg.load(octseg.train(out=release_directory / "stopped", resume=True), "cpu")
    uninterrupted = octseg.load(release_directory / "finished", "cpu")
    assert resumed.card == uninterrupted.card
    torch.testing.assert_close(resumed.network.state_dict(), uninterrupted.network.state_dict(), atol=1e-3, rtol=1e-3)
