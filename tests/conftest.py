import os
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from octseg.testing.runs import train_tiny_model, write_tiny_phantoms

os.environ["OMP_NUM_THREADS"] = "1"  # for child processes too: the suite runs one worker per core
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["OCTSEG_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def phantom_manifest(tmp_path_factory):
    """The manifest of a tiny data set. Tests that modify it must copy it first."""
    return write_tiny_phantoms(tmp_path_factory.mktemp("phantoms"))


@pytest.fixture(scope="session")
def trained_run(phantom_manifest, tmp_path_factory):
    """A finished run whose model predicts foreground."""
    settings = {"optimizer.lr": 0.01, "average": 0.5, "validation.every": 20}
    return train_tiny_model(phantom_manifest, tmp_path_factory.mktemp("run"), settings, method="supervised", steps=60)


@pytest.fixture
def real_data():
    if "OCTSEG_TEST_DATA" not in os.environ:
        pytest.skip("OCTSEG_TEST_DATA does not point at the real data sets")
    return Path(os.environ["OCTSEG_TEST_DATA"], "data")


@pytest.fixture
def install_distribution(tmp_path, monkeypatch):
    """Make a module and its entry points look like an installed distribution."""

    def write_distribution(name, source, entry_points):
        site = tmp_path / f"site-{name}"
        (site / f"{name}-1.0.dist-info").mkdir(parents=True)
        (site / f"{name}.py").write_text(textwrap.dedent(source))
        (site / f"{name}-1.0.dist-info/METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (site / f"{name}-1.0.dist-info/entry_points.txt").write_text(entry_points)
        monkeypatch.syspath_prepend(site)
        sys.modules.pop(name, None)

    return write_distribution
