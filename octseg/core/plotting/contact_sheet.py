"""The contact sheet of a dataset."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from octseg.core.data.entries import Entry
from octseg.core.data.index.dataset_index import DatasetIndex
from octseg.core.data.index.directory import CONTACT_SHEET_NAME
from octseg.core.data.labels.labeled import read_labeled_scans
from octseg.core.data.sampling import select_evenly
from octseg.core.data.scans.pixels import to_uint8
from octseg.core.plotting.image_grid import Tile, draw_grid
from octseg.errors import OctsegError

LABELED_TILE_COUNT, UNLABELED_TILE_COUNT, COLUMN_COUNT = 16, 4, 4


def draw_contact_sheet(dataset_index: DatasetIndex, entries: Sequence[Entry], path: Path) -> Path:
    """Write a grid of labeled scans, followed by a few unlabeled scans, to `path`."""
    if path.exists() and path.name != CONTACT_SHEET_NAME:
        raise OctsegError(f"{path} already exists, so no contact sheet was written. Choose another --sheet.")
    tiles = _create_labeled_tiles(dataset_index, entries)
    unlabeled = [entry for index, entry in enumerate(entries) if index not in dataset_index.class_pixel_counts]
    for entry in select_evenly(unlabeled, UNLABELED_TILE_COUNT if tiles else LABELED_TILE_COUNT):
        bscans = [bscan for scan in dataset_index.file_index.files.read_scans(entry.image) for bscan in scan.pixels]
        status = "label not read" if entry.mask else "unlabeled"
        tiles.append(Tile(f"{entry.name} ({status})", to_uint8(bscans[entry.bscan])))
    draw_grid(tiles, COLUMN_COUNT, dataset_index.classes.names[1:] if dataset_index.classes else (), path)
    return path


def _create_labeled_tiles(dataset_index: DatasetIndex, entries: Sequence[Entry]) -> list[Tile]:
    """Return tiles of the scan with the most pixels of each foreground class, and of evenly spaced other scans."""
    classes, pixel_counts = dataset_index.classes, dataset_index.class_pixel_counts
    if not classes or not pixel_counts:
        return []
    class_examples = {
        max(pixel_counts, key=lambda index: pixel_counts[index][class_index]) for class_index in range(1, len(classes))
    }
    remaining_indices = [index for index in pixel_counts if index not in class_examples]
    sampled_indices = select_evenly(remaining_indices, max(0, LABELED_TILE_COUNT - len(class_examples)))
    tiles = []
    for index in sorted({*class_examples, *sampled_indices}):
        entry = entries[index]
        with suppress(OctsegError):  # The error is already in `dataset_index.problems`.
            [scan] = read_labeled_scans([entry], classes, dataset_index.file_index.files)
            tiles.append(Tile(f"{entry.name} ({entry.split})", scan.pixels, scan.ground_truth))
    return tiles
