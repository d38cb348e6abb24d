"""Draw scans with label overlays in a grid with a legend."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

from octseg.core.data.labels.classes import IGNORE
from octseg.core.data.scans.pixels import Uint8Array, resize_labels, resize_scan
from octseg.core.plotting.colors import COLORS, get_color
from octseg.core.runtime.storage import write_atomically

TILE_WIDTH, GAP, LINE_HEIGHT = 400, 6, 24
PALETTE = np.array([ImageColor.getrgb(color) for color in COLORS])


@dataclass(frozen=True)
class Tile:
    title: str
    pixels: Uint8Array
    labels: Uint8Array | None = None


def draw_grid(tiles: Sequence[Tile], column_count: int, class_names: Sequence[str], path: Path) -> None:
    """Write `tiles` to `path` as a PNG image. `class_names` excludes the background. Ignored pixels are hatched."""
    rows = [
        [_render_tile(tile) for tile in tiles[start : start + column_count]]
        for start in range(0, len(tiles), column_count)
    ]
    row_tops = np.cumsum([0, *(LINE_HEIGHT + GAP + max(map(len, row)) for row in rows)]).tolist()
    legend_column_count = 2 * column_count
    height = row_tops[-1] + GAP + LINE_HEIGHT * math.ceil(len(class_names) / legend_column_count)
    image = Image.new("RGB", (column_count * (TILE_WIDTH + GAP) + GAP, height), "white")
    canvas, font = ImageDraw.Draw(image), ImageFont.load_default(15)

    def draw_text(text: str, left: int, top: int, max_width: int) -> None:
        while canvas.textlength(text := " ".join(text[-120:].split()), font) > max_width:
            text = "..." + text[4:]
        canvas.text((left, top), text, "black", font)

    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        left = GAP + column * (TILE_WIDTH + GAP)
        draw_text(tile.title, left, row_tops[row] + 4, TILE_WIDTH)
        image.paste(Image.fromarray(rows[row][column]), (left, row_tops[row] + LINE_HEIGHT))
    for index, class_name in enumerate(class_names):
        row, column = divmod(index, legend_column_count)
        left, top = GAP + column * (TILE_WIDTH + GAP) // 2, row_tops[-1] + LINE_HEIGHT * row
        canvas.rectangle((left, top + 2, left + 16, top + 18), get_color(index))
        draw_text(class_name, left + 22, top, TILE_WIDTH // 2 - 24)
    with write_atomically(path) as partial_path:
        image.save(partial_path, "PNG")


def create_hatch_mask(shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return a mask of `shape` with the diagonal lines that mark ignored pixels."""
    return np.indices(shape).sum(0) % 10 == 0


def _render_tile(tile: Tile) -> Uint8Array:
    """Return the scan blended with its class colors, as RGB of shape (H, `TILE_WIDTH`, 3)."""
    size = int(np.clip(TILE_WIDTH * tile.pixels.shape[0] / tile.pixels.shape[1], 120, TILE_WIDTH)), TILE_WIDTH
    grayscale = resize_scan(tile.pixels, size)[..., None]
    labels = np.zeros(size, np.uint8) if tile.labels is None else resize_labels(tile.labels, size)
    opacity = 0.55 * ((labels > 0) & (labels != IGNORE))[..., None]
    blended = (1 - opacity) * grayscale + opacity * PALETTE[(labels.astype(int) - 1) % len(COLORS)]
    blended[(labels == IGNORE) & create_hatch_mask(size)] = 200
    return blended.astype(np.uint8)
