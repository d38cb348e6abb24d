"""Write data sets on which pseudo-labels can reduce Dice: `python -m benchmarks.hard_sets LESIONS OUT`.

LESIONS is the lesion data set's directory. Each set gets a directory in OUT, with `data.csv` for `octseg compare`.
"""

import csv
import sys
from collections.abc import Collection
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image

from octseg.core.data.phantom import DRUSEN, FLUID, generate_phantom
from octseg.core.runtime.storage import write_csv

Row = dict[str, str]
PER_CLASS = 9
HEALTHY = (("train", True, 12, 2), ("train", False, 128, 8), ("val", True, 32, 8), ("test", True, 96, 8))
"""Per subset of `healthy`: the split, whether it is labeled, the scan count, and the interval of lesion scans."""


def read_rows(manifest: Path) -> list[Row]:
    """Return the rows of `manifest`, with absolute image and mask paths."""
    rows = list(csv.DictReader(manifest.read_text("utf-8").splitlines()))
    return [
        row | {key: str(manifest.absolute().parent / row[key]) for key in ("image", "mask") if row[key]} for row in rows
    ]


def write_subset(path: Path, rows: list[Row], labeled: Collection[str]) -> Path:
    """Write a manifest in which only the training images in `labeled` keep their masks."""
    write_csv(path, [row if row["split"] != "train" or row["image"] in labeled else row | {"mask": ""} for row in rows])
    return path


def write_skewed(lesions: Path, out: Path) -> None:
    """Write sets that label only the scans with the largest, or the smallest nonzero, area of each class."""
    rows = read_rows(lesions / "full.csv")
    pixel_counts = {
        r["image"]: np.bincount(np.asarray(Image.open(r["mask"])).ravel(), minlength=4)
        for r in rows
        if r["split"] == "train"
    }
    ranked = [
        sorted((image for image in pixel_counts if pixel_counts[image][c]), key=lambda x: pixel_counts[x][c])
        for c in (1, 2, 3)
    ]
    for name, selection in {"largest": slice(-PER_CLASS, None), "smallest": slice(PER_CLASS)}.items():
        write_subset(out / name / "data.csv", rows, {image for images in ranked for image in images[selection]})


def write_merged(lesions: Path, out: Path) -> None:
    write_csv(out / "merged/data.csv", read_rows(lesions / "10pct.csv"))
    (out / "merged/dataset.toml").write_text("classes = { background = 0, lesion = [1, 2, 3] }\n")


def write_healthy(directory: Path) -> None:
    """Write phantoms with a lesion in one of eight scans, but in half of the labeled training scans."""
    phantoms = (generate_phantom(np.random.default_rng(seed), (96, 144)) for seed in count())
    rows: list[Row] = []
    directory.mkdir(parents=True)
    for split, labeled, scan_count, lesion_interval in HEALTHY:
        for index in range(scan_count):
            phantom = next(
                p for p in phantoms if np.isin(p.labels, (FLUID, DRUSEN)).any() == (index % lesion_interval == 0)
            )
            image, mask = f"{len(rows)}.png", f"{len(rows)}_mask.png"
            Image.fromarray(phantom.pixels).save(directory / image)
            Image.fromarray(phantom.labels).save(directory / mask)
            rows.append({"image": image, "mask": mask if labeled else "", "split": split})
    write_csv(directory / "data.csv", rows)
    (directory / "dataset.toml").write_text(
        f"classes = {{ background = [0, 1, 2, 3, 4], fluid = {FLUID}, drusen = {DRUSEN} }}\n"
    )


if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    write_skewed(source, target)
    write_merged(source, target)
    write_healthy(target / "healthy")
