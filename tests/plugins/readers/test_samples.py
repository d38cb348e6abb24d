"""Real files, written by devices and third-party programs."""

import numpy as np
import pytest
from PIL import Image

from octseg import Acquisition, OctsegError
from tests.plugins.readers.dispatch import get_reader, read_scan


def compute_thickness_um(scan, top, bottom):
    return (scan.boundaries[bottom] - scan.boundaries[top]) * scan.acquisition.spacing[1] * 1000


def test_vol_line_scan_matches_reference_values(formats_directory):
    path = formats_directory / "heidelberg-vol/line.vol"
    scan = read_scan(path)
    linear = np.fromfile(path, "<f4", 496 * 768, offset=2048 + 768 * 768 + 55296).reshape(1, 496, 768)
    np.testing.assert_allclose(scan.pixels, np.where(linear > 1, 0, linear**0.25), rtol=1e-5)
    spacing = pytest.approx((None, 0.00387167, 0.01182058), abs=1e-8)
    assert scan.acquisition == Acquisition(spacing, "header", "OD", "header", "line")
    assert [(name, np.isfinite(rows).sum()) for name, rows in scan.boundaries.items()] == [("ILM", 759), ("BM", 633)]
    assert np.nanmean(compute_thickness_um(scan, "ILM", "BM")) == pytest.approx(316.75, abs=0.01)
    assert get_reader(path).patient(path) is None


def test_vol_circle_scan_matches_reference_thickness(formats_directory):
    scan = read_scan(formats_directory / "heidelberg-vol/circle.vol")
    assert (scan.acquisition.pattern, scan.acquisition.spacing[0]) == ("circle", None)
    assert scan.acquisition.spacing[2] * scan.pixels.shape[2] / np.pi == pytest.approx(3.60, abs=0.005)
    assert list(scan.boundaries) == ["ILM", "RNFL", "BM"]
    assert compute_thickness_um(scan, "ILM", "BM").mean() == pytest.approx(341.81, abs=0.01)
    rnfl_thickness = compute_thickness_um(scan, "ILM", "RNFL")[0]
    assert rnfl_thickness.mean() == pytest.approx(110.94, abs=0.01)
    sectors = np.split(np.roll(rnfl_thickness, 96), [192, 288, 384, 576, 672])
    sector_means = [sector.mean() for sector in sectors]
    assert sector_means == pytest.approx([85.6, 158.1, 120.1, 75.9, 117.8, 168.6], abs=0.06)


@pytest.mark.parametrize("name", ["heidelberg-vol/dummy-volume.vol", "heidelberg-xml/test_dummy.xml"])
def test_heidelberg_volume_has_expected_metadata(formats_directory, name):
    scan = read_scan(formats_directory / name)
    assert scan.pixels.shape == (10, 40, 50)
    spacing = pytest.approx((0.031444, 0.003872, 0.011819), abs=1e-6)
    assert scan.acquisition == Acquisition(spacing, "header", "OD", "header", "volume", "inferior-first")
    assert get_reader(formats_directory / name).patient(formats_directory / name) == "Study-01"


def test_xml_export_matches_eyepy(formats_directory):
    from eyepy.io.he import HeXmlReader

    path = formats_directory / "heidelberg-xml/test_dummy.xml"
    scan, reference = read_scan(path), HeXmlReader(path).volume
    np.testing.assert_array_equal(scan.pixels, reference.data)
    assert list(scan.boundaries) == ["ILM", "RNFL", "GCL", "IPL", "INL", "OPL", "ELM", "PR1", "PR2", "RPE", "BM"]
    np.testing.assert_array_equal(np.sort(scan.boundaries["BM"], None), np.sort(reference.layers["BM"].data, None))
    companions = {file.name for file in get_reader(path).companions(path)}
    assert len(companions) == 11
    assert {"NIR1.tif", "B1.tif"} < companions


@pytest.mark.parametrize("suffix", ["mhd", "nii.gz", "nrrd", "tif"])
def test_itk_files_keep_pixels_and_spacing(formats_directory, suffix):
    scan = read_scan(formats_directory / f"itk/oct.{suffix}")
    np.testing.assert_array_equal(scan.pixels, np.random.default_rng(0).integers(0, 65535, (5, 40, 64), dtype="u2"))
    assert scan.acquisition.spacing == pytest.approx((None if suffix == "tif" else 0.12, 0.0039, 0.0117))
    assert scan.acquisition.eye is None


def test_lzw_tiff_matches_pillow(formats_directory):
    scan = read_scan(formats_directory / "itk/lzw.tif")
    assert (scan.pixels.shape, scan.pixels.dtype, scan.acquisition) == ((1, 40, 64), np.uint8, Acquisition())
    np.testing.assert_array_equal(scan.pixels[0], Image.open(formats_directory / "itk/lzw.tif"))


def test_slicer_segmentation_is_read_as_volume_unless_layered(formats_directory):
    scan = read_scan(formats_directory / "slicer/Segmentation.seg.nrrd")
    assert (scan.pixels.shape, scan.acquisition) == ((34, 128, 128), Acquisition())
    assert np.unique(scan.pixels).tolist() == list(range(8))
    with pytest.raises(OctsegError, match="layers"):
        read_scan(formats_directory / "slicer/SegmentationOverlapping.seg.nrrd")
