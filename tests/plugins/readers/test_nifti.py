import nibabel
import pytest

from tests.plugins.readers.alignment import OBLIQUE, assert_aligned, write_nibabel
from tests.plugins.readers.builders import SPACING, make_volume
from tests.plugins.readers.dispatch import read_scan


@pytest.mark.parametrize(("qform", "sform"), [(0, 0), (1, 0), (0, 2), (1, 1), (1, 2), (2, 4)])
def test_nifti_transform_precedence_matches_itk(tmp_path, qform, sform):
    image = nibabel.Nifti1Image(make_volume().T, None)
    image.header.set_sform(nibabel.affines.from_matvec(OBLIQUE * [11.7, 3.9, 120], [1000, 0, 30]), sform)
    image.header.set_qform(nibabel.affines.from_matvec(OBLIQUE.T * [11.7, 3.9, -120], [0, 500, 0]), qform)
    image.header.set_xyzt_units("micron")
    nibabel.save(image, path := tmp_path / "a.nii")
    assert read_scan(path).acquisition.spacing == pytest.approx(SPACING)
    assert_aligned(path)


@pytest.mark.parametrize(
    ("stored_spacing", "unit", "spacing"),
    [
        ((1, 1, 1), "mm", (None, None, None)),
        ((1, 1, 1), "micron", (None, None, None)),
        ((0.1, 0.1, 0.1), "mm", (None, None, None)),
        ((11.7, 3.9, 120), "unknown", (None, None, None)),
        ((0.0117, 0.0039, 1), "mm", (None, 0.0039, 0.0117)),
        ((1.17e-5, 3.9e-6, 1.2e-4), "meter", SPACING),
    ],
)
def test_nifti_discards_implausible_spacing(tmp_path, stored_spacing, unit, spacing):
    assert read_scan(
        write_nibabel(tmp_path / "a.nii", make_volume().T, stored_spacing, unit)
    ).acquisition.spacing == pytest.approx(spacing)
