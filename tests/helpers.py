"""Utilities that many tests share."""

import csv

import numpy as np
from PIL import Image

import octseg
from octseg.core.data.scans.pixels import to_uint8
from octseg.core.data.scans.readers import ReaderRegistry


def list_built_in_names(kind):
    return [component.name for component in octseg.components(kind) if component.distribution == "octseg"]


def save_image(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)
    return path


def read_bscan(path):
    [scan] = ReaderRegistry().read_scans(path)
    [bscan] = scan.pixels
    return to_uint8(bscan)


def make_noise_image(seed, shape=(40, 48)):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def make_banded_mask(values, shape=(40, 48)):
    """Return a mask of equally thick horizontal bands. Each value is a number or a color."""
    rows = np.array(values, np.uint8)[np.arange(shape[0]) * len(values) // shape[0]]
    return np.ascontiguousarray(np.repeat(rows[:, None], shape[1], 1))


def write_data_directory(root, masks, unlabeled=1):
    """Write a data directory with a random scan for each mask."""
    for index, mask in enumerate(masks):
        save_image(root / "masks" / f"{index}.png", mask)
    for index in range(len(masks) + unlabeled):
        save_image(root / "images" / f"{index}.png", make_noise_image(index))
    return root


def read_rows(path):
    return list(csv.DictReader(path.read_text("utf-8").splitlines()))


def snapshot_directory(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != ".lock"}
