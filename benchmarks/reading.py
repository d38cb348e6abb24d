"""`python -m benchmarks.reading`: the CPU time of each reader against its library alone, on files of real size."""

import logging
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nibabel
import nrrd
import numpy as np
import pydicom
import SimpleITK
import tifffile
from eyepy.io.he import HeE2eReader, HeVolReader
from PIL import Image, ImageSequence
from scipy.io import loadmat

from octseg.core.data.scans.readers import ReaderRegistry

SHAPE = (49, 496, 512)
REPEATS = 7
Action = Callable[[Path], object]


def build_cases() -> dict[str, tuple[Action, Action]]:
    """Return, per file name, a function that writes the file and one that reads it without octseg."""
    builders: Any = import_module("tests.plugins.readers.builders")
    pixels16 = np.random.default_rng(0).gamma(2, 3000, SHAPE).clip(0, 65535).astype(np.uint16)
    pixels8, depths = (pixels16 >> 8).astype(np.uint8), builders.make_volume((8, *SHAPE[::2]), "f8")
    first, *rest = map(Image.fromarray, pixels8)

    def write_with_itk(path: Path) -> None:
        SimpleITK.WriteImage(SimpleITK.GetImageFromArray(pixels16), str(path), path.stem == "packed")

    def read_with_itk(path: Path) -> object:
        return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(str(path)))

    def read_with_nibabel(path: Path) -> object:
        return np.asarray(nibabel.load(path, mmap=False).dataobj)

    def read_with_pydicom(path: Path) -> object:
        dataset = pydicom.dcmread(path)
        frames = dataset.PerFrameFunctionalGroupsSequence
        return dataset.pixel_array, [frame.PlanePositionSequence[0].ImagePositionPatient for frame in frames]

    def read_with_eyepy(path: Path) -> object:
        with HeE2eReader(path) as file:
            return np.sqrt(np.sqrt(np.stack([bscan.get_bscan() for bscan in file.series[0].slices.values()])))

    def read_with_pillow(path: Path) -> object:
        with Image.open(path) as image:
            return np.stack([np.asarray(frame) for frame in ImageSequence.Iterator(image)])

    return {
        "scan.vol": (
            lambda path: builders.write_vol(path, pixels16 / 65535, depths),
            lambda path: np.sqrt(np.sqrt(np.stack([bscan.data for bscan in HeVolReader(path).parsed_file.bscans]))),
        ),
        "scan.e2e": (lambda path: builders.write_e2e(path, [(pixels16, "R", 3)]), read_with_eyepy),
        "scan.dcm": (
            lambda path: builders.write_dicom(path, pixels16, positions=np.outer(range(len(pixels16)), [0, 0, 0.12])),
            read_with_pydicom,
        ),
        "Cube 512x128.img": (lambda path: path.write_bytes(bytes(2**26)), partial(np.fromfile, dtype=np.uint8)),
        "scan.mat": (lambda path: builders.write_duke(path, pixels8, depths, np.zeros(SHAPE)), loadmat),
        "raw.nii": (write_with_itk, read_with_nibabel),
        "packed.nii.gz": (write_with_itk, read_with_nibabel),
        "raw.nrrd": (write_with_itk, lambda path: nrrd.read(str(path))),
        "packed.nrrd": (write_with_itk, lambda path: nrrd.read(str(path))),
        "raw.mhd": (write_with_itk, read_with_itk),
        "packed.mha": (write_with_itk, read_with_itk),
        "raw.tif": (partial(tifffile.imwrite, data=pixels16), tifffile.imread),
        "deflate.tif": (partial(tifffile.imwrite, data=pixels16, compression="zlib"), tifffile.imread),
        "lzw.tif": (partial(first.save, save_all=True, append_images=rest, compression="tiff_lzw"), read_with_pillow),
        "single.tif": (first.save, read_with_pillow),
        "single.png": (first.save, read_with_pillow),
        "scan.npy": (partial(np.save, arr=pixels16), np.load),
        "scan.npz": (partial(np.savez_compressed, scan=pixels16), lambda path: np.load(path)["scan"]),
    }


def time_read(read: Action, path: Path) -> float:
    start_time = time.process_time()
    read(path)
    return time.process_time() - start_time


def main() -> None:
    logging.disable(logging.WARNING)
    readers = ReaderRegistry()
    print(f"{'file':18}{'library ms':>12}{'octseg ms':>12}{'ratio':>8}")
    for name, (write, read_with_library) in build_cases().items():
        with TemporaryDirectory() as directory:
            write(path := Path(directory, name))
            library_seconds, octseg_seconds = np.min(
                [(time_read(read_with_library, path), time_read(readers.read_scans, path)) for _ in range(REPEATS)], 0
            )
        ratio = octseg_seconds / library_seconds
        print(f"{name:18}{1000 * library_seconds:12.1f}{1000 * octseg_seconds:12.1f}{ratio:8.2f}")


if __name__ == "__main__":
    main()
