import gzip
import re

import numpy as np
import pytest

from octseg.core.data.labels.formats.iowa import read_surfaces
from octseg.errors import OctsegError
from tests.core.data.labels.formats.samples import get_shared_sample, make_iowa, read_sample, write_file


def compute_thickness(surfaces):
    """Return the distance from ILM to OB_RPE in micrometers."""
    return (surfaces.boundaries["OB_RPE"] - surfaces.boundaries["ILM"]) * surfaces.acquisition.spacing[1] * 1000


def test_real_file_yields_expected_metadata_and_thickness(tmp_path):
    path = get_shared_sample("iowa-surfaces.xml.gz")
    surfaces = read_surfaces(path)
    assert (surfaces.shape, np.shape(list(surfaces.boundaries.values()))) == ((19, 496, 512), (11, 19, 512))
    assert (surfaces.acquisition.spacing, surfaces.acquisition.eye) == ((0.249175, 0.003872, 0.011680), "OD")
    assert np.isnan(compute_thickness(surfaces)).sum() == 84
    fully_defined_xml = re.sub(rb"(?s)<undefined_region>.*</undefined_region>", b"", gzip.decompress(path.read_bytes()))
    fully_defined_surfaces = read_surfaces(write_file(tmp_path / "a.xml", fully_defined_xml))
    assert compute_thickness(fully_defined_surfaces).mean() == pytest.approx(300.16, abs=0.005)
    labels = np.stack(list(read_sample(path, surfaces.shape, ["ILM-OB_RPE"]).bscans.values()))
    np.testing.assert_allclose((labels == 1).sum(axis=1) * 3.872, np.nan_to_num(compute_thickness(surfaces)), rtol=1e-5)


def test_parser_preserves_axis_order_and_undefined_ascans(tmp_path):
    path = make_iowa(tmp_path / "a.xml", [[[0, 1, 2], [1, 1, 0]], [[1, 3, 3], [2, 3, 3]]], height=4)
    annotation = read_sample(path, (2, 4, 3))
    assert annotation.names == ("S0-S1",)
    assert annotation.bscans[0].T.tolist() == [[1, 0, 0, 0], [255] * 4, [0, 0, 1, 0]]
    assert annotation.bscans[1].T.tolist() == [[0, 1, 0, 0], [0, 1, 1, 0], [1, 1, 1, 0]]
    assert read_surfaces(path).acquisition.spacing == (None, None, None)
    with pytest.raises(OctsegError, match="for a scan of 2x4x3"):
        read_sample(path, (2, 5, 3))
