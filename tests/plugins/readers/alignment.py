"""Writers of volumes with a spatial transform, and a check of output geometry against ITK."""

import nibabel
import numpy as np
import SimpleITK
from numpy.testing import assert_array_equal
from scipy.spatial.transform import Rotation

from octseg.core.data.scans.grids import align_to_scan
from octseg.core.data.scans.nifti import write_volume
from tests.plugins.readers.builders import SPACING
from tests.plugins.readers.dispatch import read_scan

OBLIQUE = Rotation.from_euler("xyz", [20, -35, 110], degrees=True).as_matrix()


def write_itk(path, pixels, direction=OBLIQUE, spacing=SPACING, compressed=False):
    image = SimpleITK.GetImageFromArray(pixels)
    image.SetSpacing(spacing[::-1])
    image.SetDirection(direction.ravel().tolist())
    image.SetOrigin((5, -7, 11))
    SimpleITK.WriteImage(image, str(path), compressed)
    return path


def write_nibabel(path, voxels, spacing=(1, 1, 1), unit="unknown"):
    image = nibabel.Nifti1Image(voxels, np.diag([*spacing, 1]))
    image.header.set_xyzt_units(unit)
    nibabel.save(image, path)
    return path


def assert_aligned(path):
    """Write the scan in `path` as a prediction, assert that ITK reads both files identically, and return the output."""
    scan = read_scan(path)
    write_volume(output_path := path.with_name("out.nii.gz"), scan.pixels, scan)
    source, output = SimpleITK.ReadImage(str(path)), SimpleITK.ReadImage(str(output_path))
    assert_array_equal(SimpleITK.GetArrayFromImage(output), SimpleITK.GetArrayFromImage(source))
    for name in ("GetSpacing", "GetOrigin", "GetDirection"):
        np.testing.assert_allclose(getattr(output, name)(), getattr(source, name)(), atol=1e-5, err_msg=name)
    assert read_scan(output_path).acquisition == scan.acquisition
    assert_array_equal(align_to_scan(read_scan(output_path), scan), scan.pixels)
    return output_path
