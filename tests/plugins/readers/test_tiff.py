import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from PIL import Image

from octseg import OctsegError
from tests.plugins.readers.alignment import assert_aligned
from tests.plugins.readers.builders import SPACING, make_volume
from tests.plugins.readers.dispatch import read_scan


@pytest.mark.parametrize(
    ("options", "spacing"),
    [
        ({}, (None, None, None)),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, (None, None, None)),
        ({"resolution": (1000, 2500), "resolutionunit": "centimeter"}, (None, 0.004, 0.01)),
        ({"imagej": True}, (None, None, None)),
        ({"imagej": True, "resolution": (1 / 11.7, 1 / 3.9), "metadata": {"unit": "micron", "spacing": 120}}, SPACING),
        ({"imagej": True, "metadata": {"unit": "um", "axes": "ZYX"}}, (None, None, None)),
    ],
)
def test_tiff_stack_has_expected_spacing_and_alignment(tmp_path, options, spacing):
    tifffile.imwrite(path := tmp_path / "a.tif", make_volume((5, 12, 20), "u2"), **options)
    assert read_scan(path).acquisition.spacing == pytest.approx(spacing)
    assert_aligned(path)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "i8", "f4", "f8"])
def test_compressed_tiff_stack_preserves_values(tmp_path, dtype):
    pixels = make_volume((5, 12, 20), dtype)
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, compression="zlib")
    assert_array_equal(read_scan(path).pixels, pixels)


@pytest.mark.parametrize(
    "options", [{}, {"photometric": "miniswhite"}, {"extratags": [(274, "H", 1, 3)]}, {"compression": "zlib"}]
)
def test_single_page_tiff_matches_pillow(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", make_volume()[0], **options)
    assert_array_equal(read_scan(path).pixels[0], Image.open(path))


def test_tiff_reads_lzw_imagej_and_rgb_stacks_and_rejects_hyperstacks(tmp_path):
    path, pixels = tmp_path / "a.tif", make_volume((6, 12, 20), "u2")
    first, *rest = map(Image.fromarray, pixels)
    first.save(path, save_all=True, append_images=rest, compression="tiff_lzw")
    assert_array_equal(read_scan(path).pixels, pixels)
    tifffile.imwrite(path, pixels, imagej=True, truncate=True, byteorder=">")
    assert_array_equal(read_scan(path).pixels, pixels)
    tifffile.imwrite(path, np.stack([pixels.astype("u1")] * 3, -1))
    assert_array_equal(read_scan(path).pixels, pixels)
    tifffile.imwrite(path, pixels.reshape(3, 2, 12, 20), imagej=True)
    with pytest.raises(OctsegError, match="channels"):
        read_scan(path)
