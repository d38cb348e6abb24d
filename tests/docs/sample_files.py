"""Create small phantom files under the input paths that the manual's examples use."""

import shutil

import numpy as np

import octseg
from octseg.core.data.phantom import generate_phantom, write_phantoms
from octseg.testing.runs import train_tiny_model
from tests.core.data.labels.formats.samples import make_iowa
from tests.helpers import save_image
from tests.plugins.readers.builders import write_vol

IMAGE_SIZE = (48, 72)
GRAY, RED, DARK, BLACK = (26, 26, 26), (255, 0, 0), (1, 1, 1), (0, 0, 0)
CLASS_COLORS = np.array([BLACK, GRAY, RED, BLACK, BLACK, DARK, BLACK], np.uint8)
"""Mask color per phantom class: two layers and fluid, matching the `dataset.toml` example in prepare-data.md."""
OUTPUT_DIRECTORIES = ("runs/a", "masks")
"""Directories that some pages create, and other pages require as input."""


def write_sample_files(root):
    manifest = write_phantoms(root / "study", labeled=10, unlabeled=28, val=2, test=2, size=IMAGE_SIZE)
    rows = manifest.read_text().replace("images/", "study/images/").replace("masks/", "study/masks/")
    for name in ("study.csv", "DATA.csv"):
        (root / name).write_text(rows)
    shutil.copy(root / "study/dataset.toml", root)
    shutil.copytree(root / "study", root / "moved")
    (root / "moved/phantoms.csv").rename(root / "moved/study.csv")
    shutil.copytree(root / "study/masks", root / "second-grader")

    rng = np.random.default_rng(1000)
    for patient in range(6):
        for scan_number in (1, 2):
            phantom = generate_phantom(rng, IMAGE_SIZE)
            save_image(root / f"mine/images/patient{patient}/{scan_number}.png", phantom.pixels)
            if scan_number == 1:
                save_image(root / f"mine/masks/patient{patient}/{scan_number}.png", CLASS_COLORS[phantom.labels])
    for scan_number in (1, 2, 3):
        phantom = generate_phantom(rng, IMAGE_SIZE)
        save_image(root / f"new-scans/{scan_number}.png", phantom.pixels)
        save_image(root / f"drawn/eye/{scan_number}.png", phantom.labels)

    depths = [np.full((3, IMAGE_SIZE[1]), depth) for depth in (10, 30)]
    write_vol(root / "scan.vol", rng.random((3, *IMAGE_SIZE)), depths)
    make_iowa(root / "surfaces.xml", depths, height=IMAGE_SIZE[0])

    run = train_tiny_model(root / "study.csv", root / "runs/a", method="supervised")
    octseg.predict(run, root / "new-scans", root / "masks")
    return root


def copy_sample_files(root, directory, blocks):
    """Copy `root` to `directory`, except for the output directories that `blocks` create."""
    shutil.copytree(root, directory, dirs_exist_ok=True)
    code = " ".join(block.text for block in blocks if not block.skip_reason)
    for name in OUTPUT_DIRECTORIES:
        if f"--out {name}" in code or f'"{name}/")' in code:
            shutil.rmtree(directory / name)
