import numpy as np
import pytest
from numpy.testing import assert_array_equal

from octseg import Acquisition
from tests.plugins.readers import builders
from tests.plugins.readers.builders import make_volume
from tests.plugins.readers.dispatch import get_reader, read_scan


@pytest.mark.parametrize("compressed", [True, False])
@pytest.mark.parametrize("boundary_count", [8, 3])
def test_duke_keeps_unlabeled_positions_as_nan(tmp_path, boundary_count, compressed):
    depths, fluid = make_volume((boundary_count, 3, 20), "f8"), make_volume(dtype="f8") // 100
    depths[:, 1] = depths[:, :, :4] = fluid[1] = np.nan
    scan = read_scan(
        builders.write_duke(
            tmp_path / "a.mat", make_volume(), depths, fluid if boundary_count == 8 else None, compressed
        )
    )
    assert_array_equal(scan.pixels, make_volume())
    assert_array_equal(list(scan.boundaries.values()), depths)
    assert list(scan.boundaries)[:: boundary_count - 1] == ["ILM", "BM"]
    assert_array_equal(list(scan.regions.values()), [np.sign(fluid)] if boundary_count == 8 else [])
    assert scan.acquisition == Acquisition(pattern="volume")


def test_duke_skips_unrelated_matlab_files(tmp_path):
    from scipy.io import savemat

    savemat(path := tmp_path / "a.mat", {"notes": {"a": 1}, "text": "hello", "empty": [], "x": np.eye(3)})
    assert not get_reader(path).takes(path)
