import numpy as np
import pytest
from numpy.testing import assert_array_equal

from octseg import Acquisition
from tests.plugins.readers import builders
from tests.plugins.readers.builders import BSCAN_SPACING, MISSING_VALUE, SPACING, make_volume
from tests.plugins.readers.dispatch import get_reader, read_scan


def test_vol_returns_display_intensity_and_ordered_boundaries(tmp_path):
    intensity = make_volume() / 255
    linear = intensity**4
    linear[1, 2, :3], intensity[1, 2, :3] = (MISSING_VALUE, np.nan, -1), 0
    ilm, bm, rnfl, absent = make_volume((4, 3, 20), "f4")
    ilm[0, :5] = absent[:] = np.nan
    path = builders.write_vol(tmp_path / "a.vol", linear, [ilm, bm, rnfl, absent], patient="Müller 7", eye="")
    scan = read_scan(path)
    np.testing.assert_allclose(scan.pixels, intensity, rtol=1e-5)
    assert list(scan.boundaries) == ["ILM", "RNFL", "BM"]
    assert_array_equal(list(scan.boundaries.values()), [ilm, rnfl, bm])
    assert scan.acquisition == Acquisition(SPACING, "header", pattern="volume", direction="inferior-first")
    assert get_reader(path).patient(path) == "Müller 7"


@pytest.mark.parametrize(
    ("code", "lines", "spacing", "pattern", "direction"),
    [
        (5, builders.make_radial_lines(3), BSCAN_SPACING, "radial", None),
        (0, builders.make_radial_lines(3), BSCAN_SPACING, "radial", None),
        (3, builders.make_raster_lines(3, -0.12), SPACING, "volume", "superior-first"),
        (3, [(x, 7, x, 1) for x in (1, 2, 3)], SPACING, "volume", "turned"),
    ],
)
def test_vol_detects_pattern_and_direction(tmp_path, code, lines, spacing, pattern, direction):
    acquisition = read_scan(
        builders.write_vol(tmp_path / "a.vol", make_volume(), pattern=code, lines=lines)
    ).acquisition
    assert (acquisition.spacing, acquisition.pattern, acquisition.direction) == (spacing, pattern, direction)
