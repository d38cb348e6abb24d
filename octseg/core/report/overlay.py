"""`overlay.png`: a few scans with their labels and predictions."""

from collections.abc import Sequence
from pathlib import Path

from octseg.core.data.entries import Entry
from octseg.core.data.labels.files import DataFiles
from octseg.core.data.labels.labeled import read_labeled_scans
from octseg.core.data.sampling import select_evenly
from octseg.core.inference.model import Model
from octseg.core.plotting.image_grid import Tile, draw_grid

SCAN_COUNT = 4


def draw_overlay(model: Model, entries: Sequence[Entry], files: DataFiles, path: Path) -> None:
    scans, tiles = read_labeled_scans(select_evenly(entries, SCAN_COUNT), model.classes, files), []
    for scan, prediction in model.segment((scan, scan.pixels) for scan in scans):
        columns = {
            f"Scan ({scan.entry.split} split)": None,
            "Label": scan.ground_truth,
            "Prediction": prediction.labels,
        }
        tiles += [Tile(title, scan.pixels, labels) for title, labels in columns.items()]
    draw_grid(tiles, 3, model.classes.names[1:], path)
