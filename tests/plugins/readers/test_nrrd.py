import nrrd
import numpy as np
import pytest

from tests.plugins.readers.alignment import OBLIQUE, assert_aligned
from tests.plugins.readers.builders import SPACING, make_volume
from tests.plugins.readers.dispatch import read_scan


@pytest.mark.parametrize(
    "header",
    [
        {},
        {"spacings": SPACING[::-1]},
        {"space": "right-anterior-superior", "space directions": OBLIQUE * 0.01, "space origin": [1, 2, 3]},
        {"space": "left-anterior-superior", "space directions": np.diag(SPACING[::-1]), "space origin": [1, 2, 3]},
    ],
)
def test_nrrd_space_fields_match_itk(tmp_path, header):
    nrrd.write(str(path := tmp_path / "a.nrrd"), make_volume(dtype=">u2").T, header)
    assert_aligned(path)


def test_nrrd_converts_units_to_millimeters(tmp_path):
    header = "NRRD0004\ntype: uchar\ndimension: 3\nsizes: 20 12 3\nencoding: raw\n"
    header += 'spacings: 11.7 3.9 0.12\nunits: "µm" "microns" "pixel"\n\n'
    (tmp_path / "a.nrrd").write_bytes(header.encode() + make_volume().tobytes())
    assert read_scan(tmp_path / "a.nrrd").acquisition.spacing == pytest.approx((None, 0.0039, 0.0117))
