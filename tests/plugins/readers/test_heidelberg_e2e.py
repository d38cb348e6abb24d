import numpy as np
import pytest

from octseg import Acquisition, OctsegError
from tests.plugins.readers import builders
from tests.plugins.readers.builders import SPACING, make_volume
from tests.plugins.readers.dispatch import get_reader, read_scan


def test_e2e_series_match_eyepy(tmp_path):
    from eyepy.io.he import HeE2eReader

    exponents = make_volume((3, 12, 20), "u2") // 8 + 30
    codes = exponents << 10
    codes[0, 0, 0] = 0xFFFF
    path = builders.write_e2e(tmp_path / "a.e2e", [(codes, "L", 3), (codes[:1], "R", 2)])
    raster, circle = get_reader(path).read_all(path)
    np.testing.assert_allclose(raster.pixels, np.where(codes == 0xFFFF, 0, 2 ** ((exponents - 63.0) / 4)), rtol=1e-5)
    with HeE2eReader(path) as reference:
        np.testing.assert_allclose(raster.pixels[1] ** 4, reference.series[0].slices[2].get_bscan(), rtol=1e-5)
    spacing = pytest.approx((None, SPACING[1], None))
    assert raster.acquisition == Acquisition(spacing, "header", "OS", "header", "volume")
    assert (len(circle.pixels), circle.acquisition.eye, circle.acquisition.pattern) == (1, "OD", "circle")
    with pytest.raises(OctsegError, match="2 scans"):
        read_scan(path)


def test_e2e_intensity_is_monotonic_in_stored_code(tmp_path):
    codes = np.arange(63 * 1024).reshape(1, 63, 1024)
    intensity = read_scan(builders.write_e2e(tmp_path / "a.e2e", [(codes, "R", 1)])).pixels[0]
    assert (np.diff(intensity.ravel()) > 0).all()
    assert intensity[59, [0, 512, 768]] ** 4 == pytest.approx(np.array([1, 1.5, 1.75]) / 16)
