"""Axis order and geometry of volumes, masks and outputs, across formats."""

import nibabel
import numpy as np
import pytest
import SimpleITK
from numpy.testing import assert_array_equal
from PIL import Image

from octseg import Acquisition, Scan
from octseg.core.data.scans.grids import align_to_scan, infer_axes
from octseg.core.data.scans.images import build_png_metadata
from octseg.core.data.scans.nifti import write_volume
from tests.plugins.readers.alignment import OBLIQUE, assert_aligned, write_itk, write_nibabel
from tests.plugins.readers.builders import SPACING, make_volume
from tests.plugins.readers.dispatch import get_reader, read_scan

DIRECTIONS = {"oblique": OBLIQUE, "flipped": np.diag([1.0, -1, 1]), "permuted": np.eye(3)[[2, 0, 1]]}


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "nrrd", "nhdr", "mhd", "mha"])
def test_itk_volume_round_trip_preserves_geometry(tmp_path, suffix, direction):
    pixels = make_volume(dtype="i4") + 2**24
    path = write_itk(tmp_path / f"a.{suffix}", pixels, DIRECTIONS[direction], compressed=direction == "oblique")
    assert_array_equal(read_scan(path).pixels, pixels)
    assert read_scan(path).acquisition == Acquisition(pytest.approx(SPACING), "header", pattern="volume")
    assert {path, *get_reader(path).companions(path)} == set(tmp_path.iterdir())
    assert_aligned(path)


@pytest.mark.parametrize(
    ("sizes", "spacing", "axes"),
    [
        ((512, 496, 49), (None, None, None), (2, 1, 0)),
        ((49, 496, 512), (None, None, None), (0, 1, 2)),
        ((200, 1024, 200), (0.03, 0.002, 0.03), (2, 1, 0)),
        ((512, 496, 512), (0.0117, 0.0039, 0.011), (2, 1, 0)),
        ((496, 512, 49), (0.0039, 0.0117, 0.12), (2, 0, 1)),
        ((512, 49, 496), (0.0117, None, 0.0039), (1, 2, 0)),
        ((64, 496, 128), (0.0117, 0.0039, 0.12), (2, 1, 0)),
        ((512, 496, 1), (0.0117, 0.0039, 0.001), (2, 1, 0)),
    ],
)
def test_choose_axes_infers_order_from_sizes_and_spacing(sizes, spacing, axes):
    assert infer_axes(sizes, spacing) == axes


@pytest.mark.parametrize("orientation", ["RAS", "LPS", "PIR", "SLA"])
def test_reoriented_mask_aligns_to_scan(tmp_path, orientation):
    scan = read_scan(write_itk(tmp_path / "scan.mha", make_volume()))
    for source in (scan, Scan(scan.pixels)):
        write_volume(tmp_path / "mask.nii.gz", scan.pixels, source)
        reoriented = SimpleITK.DICOMOrient(SimpleITK.ReadImage(str(tmp_path / "mask.nii.gz")), orientation)
        SimpleITK.WriteImage(reoriented, str(tmp_path / "mask.nrrd"))
        nibabel.save(nibabel.as_closest_canonical(nibabel.load(tmp_path / "mask.nii.gz")), tmp_path / "ras.nii")
        for name in ("mask.nrrd", "ras.nii"):
            assert_array_equal(align_to_scan(read_scan(tmp_path / name), source), scan.pixels)


def test_mask_without_geometry_uses_index_order_of_scan(tmp_path):
    pixels = make_volume((3, 12, 12))
    scan = read_scan(write_itk(tmp_path / "scan.nrrd", pixels.transpose(0, 2, 1), np.eye(3), (0.12, 0.0117, 0.0039)))
    for spacing in ((1, 1, 1), (0.0039, 0.0117, 0.12)):
        assert_array_equal(
            align_to_scan(read_scan(write_nibabel(tmp_path / "mask.nii", pixels.transpose(1, 2, 0), spacing)), scan),
            pixels,
        )
    with pytest.raises(ValueError, match="2 B-scans of 12x12 pixels, and its scan has 3"):
        align_to_scan(Scan(pixels[:2]), scan)


def test_outputs_preserve_partial_acquisition_metadata(tmp_path):
    acquisition = Acquisition((None, 0.0039, None), "dataset.toml", "OS", "header", "radial")
    labels = make_volume((30, 12, 10), "i8")
    write_volume(tmp_path / "a.nii.gz", labels, Scan(labels, acquisition))
    Image.fromarray(make_volume()[0]).save(tmp_path / "a.png", pnginfo=build_png_metadata(acquisition))
    assert read_scan(tmp_path / "a.nii.gz").acquisition == read_scan(tmp_path / "a.png").acquisition == acquisition
    assert_array_equal(read_scan(tmp_path / "a.nii.gz").pixels, labels)
    assert SimpleITK.ReadImage(str(tmp_path / "a.nii.gz")).GetSpacing() == pytest.approx((1, 0.0039, 1))
    for metadata in ("", "[]", '{"octseg": 2}', '{"octseg": 1, "eye": "both"}'):
        assert Acquisition.from_metadata(metadata) is None
