"""Run the plugin contracts on the examples in docs/how-to/write-other-plugins.md."""

import numpy as np
import pytest

from octseg.testing import BackboneContract, EstimatorContract, MethodContract, ReaderContract
from tests.docs.pages import ROOT, parse_code_blocks

ENTRY_POINTS = """
[octseg.methods]
align = manual:Align
[octseg.backbones]
shallow = manual:Shallow
[octseg.uncertainty]
margin = manual:Margin
[octseg.readers]
raw = manual:Raw
"""


@pytest.fixture(autouse=True)
def installed_plugins(install_distribution):
    blocks = parse_code_blocks(ROOT / "docs/how-to/write-other-plugins.md")
    install_distribution(
        "manual", "\n".join(block.text for block in blocks if block.language == "python"), ENTRY_POINTS
    )


class TestMethod(MethodContract):
    method = "align"


class TestBackbone(BackboneContract):
    backbone = "shallow"


class TestEstimator(EstimatorContract):
    estimator = "margin"


class TestReader(ReaderContract):
    reader = "raw"
    spacing = (0.12, 0.0039, 0.0117)

    @pytest.fixture
    def pixels(self):
        return np.random.default_rng(0).integers(0, 256, (3, 64, 96), np.uint8)

    @pytest.fixture
    def sample(self, pixels, tmp_path):
        pixels.tofile(tmp_path / "scan.raw64")
        return tmp_path / "scan.raw64"
