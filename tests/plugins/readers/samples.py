"""A small sample of each format. `SAMPLES` maps a file name to its reader's name and its writer function."""

import nibabel
import nrrd
import numpy as np
import SimpleITK
import tifffile
from PIL import Image

from tests.plugins.readers import builders
from tests.plugins.readers.builders import PATIENT_NAME, make_volume

PIXELS = make_volume((5, 12, 20))
DEPTHS = make_volume((8, 5, 20), "f4")
IMAGE_PIXELS = make_volume((1, 24, 40))
SAMPLES = {
    "a.vol": ("heidelberg-vol", lambda path: builders.write_vol(path, PIXELS, DEPTHS)),
    "a.xml": ("heidelberg-xml", lambda path: builders.write_xml(path, PIXELS, {"ILM": DEPTHS[0]})),
    "a.e2e": ("heidelberg-e2e", lambda path: builders.write_e2e(path, [(PIXELS, "R", 3)])),
    "a.fda": ("topcon", lambda path: builders.write_topcon(path, PIXELS)),
    "a.fds": ("topcon", lambda path: builders.write_topcon(path, PIXELS.astype("u2"))),
    "a.dcm": ("dicom", lambda path: builders.write_dicom(path, PIXELS, lines=builders.make_raster_lines(5))),
    "a.mat": ("duke", lambda path: builders.write_duke(path, PIXELS, DEPTHS, PIXELS)),
    "raw.mat": ("duke", lambda path: builders.write_duke(path, PIXELS, DEPTHS, PIXELS, compressed=False)),
    "Cube 2x1.img": ("zeiss", lambda path: path.write_bytes(bytes(2048))),
    "a.nii": ("nifti", lambda path: nibabel.save(nibabel.Nifti1Image(PIXELS.T, np.eye(4)), path)),
    "a.nii.gz": ("nifti", lambda path: nibabel.save(nibabel.Nifti1Image(PIXELS.T, np.eye(4)), path)),
    "a.nrrd": ("nrrd", lambda path: nrrd.write(str(path), PIXELS.T, {"patient": PATIENT_NAME})),
    "a.mha": ("metaimage", lambda path: SimpleITK.WriteImage(SimpleITK.GetImageFromArray(PIXELS), str(path), True)),
    "a.tif": ("tiff", lambda path: tifffile.imwrite(path, PIXELS, imagej=True)),
    "compressed.tif": ("tiff", lambda path: tifffile.imwrite(path, PIXELS, compression="zlib")),
    "a.npy": ("numpy", lambda path: np.save(path, PIXELS)),
    "a.npz": ("numpy", lambda path: np.savez_compressed(path, PIXELS)),
    "a.png": ("image", lambda path: Image.fromarray(IMAGE_PIXELS[0]).save(path)),
}
EXPECTED_PIXELS = {
    "a.vol": PIXELS**0.25,
    "a.e2e": ((1 + PIXELS / 1024) * 2.0**-63) ** 0.25,
    "Cube 2x1.img": np.zeros((1, 1024, 2)),
    "a.png": IMAGE_PIXELS,
}
"""The expected pixels of the samples that are not read as `PIXELS`."""


def write_sample(path):
    _, write_file = SAMPLES[path.name]
    write_file(path)
    return path
