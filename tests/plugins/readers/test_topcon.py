import numpy as np
import pytest
from numpy.testing import assert_array_equal

from octseg import Acquisition
from tests.plugins.readers import builders
from tests.plugins.readers.builders import PATIENT_ID, SPACING, make_volume
from tests.plugins.readers.dispatch import read_scan


@pytest.mark.parametrize(("name", "dtype"), [("a.fda", "u1"), ("a.fda", "u2"), ("a.fds", "u2")])
def test_topcon_reads_pixels_and_acquisition(tmp_path, name, dtype):
    scan = read_scan(builders.write_topcon(tmp_path / name, make_volume(dtype=dtype)))
    assert_array_equal(scan.pixels, make_volume())
    assert scan.acquisition == Acquisition(pytest.approx(SPACING), "header", "OS", "header", "volume")
    assert (
        read_scan(builders.write_topcon(tmp_path / name, make_volume(dtype=dtype), mode=7)).acquisition.spacing[0]
        is None
    )


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "2.3.0", reason="oct-converter needs an older NumPy")
@pytest.mark.parametrize(("name", "dtype"), [("a.fda", "u1"), ("a.fda", "u2"), ("a.fds", "u2")])
def test_topcon_matches_oct_converter(tmp_path, name, dtype):
    readers = pytest.importorskip("oct_converter.readers")
    path = builders.write_topcon(tmp_path / name, make_volume(dtype=dtype))
    scan, reference = read_scan(path), getattr(readers, name[2:].upper())(path).read_oct_volume()
    assert_array_equal(scan.pixels, reference.volume)
    assert scan.acquisition.spacing == pytest.approx(np.take(reference.pixel_spacing, [1, 2, 0]))
    assert (scan.acquisition.eye, reference.laterality, reference.patient_id) == ("OS", "L", PATIENT_ID)
