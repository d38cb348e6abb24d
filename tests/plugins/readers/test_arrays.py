import numpy as np
import pytest
from numpy.testing import assert_array_equal

from octseg import OctsegError
from tests.plugins.readers.alignment import assert_aligned, write_nibabel
from tests.plugins.readers.builders import SPACING, make_volume
from tests.plugins.readers.dispatch import read_scan


def test_arrays_are_read_in_either_axis_order(tmp_path):
    pixels = make_volume((5, 12, 20))
    np.save(tmp_path / "a.npy", pixels)
    np.save(tmp_path / "b.npy", pixels.T)
    np.savez_compressed(tmp_path / "c.npz", anything=pixels)
    assert_aligned(write_nibabel(tmp_path / "d.nii", pixels))
    assert_aligned(write_nibabel(tmp_path / "e.nii", pixels.transpose(1, 2, 0), np.take(SPACING, [1, 2, 0])))
    for path in tmp_path.iterdir():
        assert_array_equal(read_scan(path).pixels, pixels, err_msg=path.name)
    for bscan in (pixels[0], pixels[0, :, :, None]):
        np.save(tmp_path / "a.npy", bscan)
        assert_array_equal(read_scan(tmp_path / "a.npy").pixels, pixels[:1])


def test_numpy_rejects_non_scan_arrays(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    np.save(tmp_path / "color.npy", make_volume((12, 20, 3)))
    np.save(tmp_path / "axes.npy", make_volume((2, 3, 12, 20)))
    np.savez(tmp_path / "arrays.npz", make_volume(), make_volume())
    for path in tmp_path.iterdir():
        with pytest.raises(OctsegError, match=f"{path.name} .*{path.stem}"):
            read_scan(path)
