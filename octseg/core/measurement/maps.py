"""Draw en-face maps with the ETDRS grid. Pillow is used because a matplotlib figure would double the run time."""

import math
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from octseg.core.data.scans.scan import Acquisition
from octseg.core.measurement.extents import EnFaceMap, Extent
from octseg.core.measurement.regions import ETDRS_RADII_MM, Point, get_side_names
from octseg.core.measurement.table import get_unit
from octseg.core.runtime.storage import write_atomically

MAX_COLUMNS = 4
MAP_SIZE = 300
"""The longer side of a map. This and the other lengths are in pixels."""
HEADER_HEIGHT = 76
LEFT_MARGIN, TOP_MARGIN, RIGHT_MARGIN, BOTTOM_MARGIN = 20, 30, 80, 20
SUPERSAMPLING_FACTOR = 3
"""For antialiasing, the grid is drawn at this multiple of its size and then downsampled."""
GENERIC_SIDE_LABELS = {"first": "first B-scan", "last": "last B-scan", "left": "first A-scan", "right": "last A-scan"}


def draw_maps(
    path: Path,
    scan_name: str,
    extents: Sequence[Extent],
    acquisition: Acquisition,
    grid_center: tuple[Point, str] | None,
) -> None:
    """Write a PNG with one panel per extent. Superior is up if `acquisition.direction` is known.

    `grid_center` is the position of the ETDRS grid and the source of that position, or None to omit the grid.
    """
    bscan_count, ascan_count = extents[0].thickness.shape
    bscan_spacing, row_spacing, ascan_spacing = acquisition.spacing
    size_mm = (ascan_count * ascan_spacing, bscan_count * bscan_spacing) if bscan_spacing and ascan_spacing else (1, 1)
    pixels_per_mm, unit = MAP_SIZE / max(size_mm), get_unit(row_spacing)
    width, height = (max(2, round(length * pixels_per_mm)) for length in size_mm)
    column_count, colorbar_height = min(MAX_COLUMNS, len(extents)), max(height, 60)
    cell_width = LEFT_MARGIN + max(width, 200) + RIGHT_MARGIN
    cell_height = TOP_MARGIN + colorbar_height + BOTTOM_MARGIN
    row_count = math.ceil(len(extents) / column_count)
    image = Image.new("RGB", (max(cell_width * column_count, 640), HEADER_HEIGHT + cell_height * row_count), "white")
    is_flipped = acquisition.direction == "inferior-first"
    grid = Image.new("RGBA", (width, height))
    if grid_center:
        (bscan, ascan), _ = grid_center
        grid = _draw_grid(width, height, (ascan + 0.5) / ascan_count, (bscan + 0.5) / bscan_count, pixels_per_mm)
    for index, extent in enumerate(extents):
        left = LEFT_MARGIN + cell_width * (index % column_count)
        top = HEADER_HEIGHT + TOP_MARGIN + cell_height * (index // column_count)
        values = extent.thickness * unit.factor
        minimum, maximum = _compute_color_limits(values, bool(extent.lesion_runs))
        panel = Image.alpha_composite(_apply_colormap((values - minimum) / (maximum - minimum), width, height), grid)
        image.paste(panel.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if is_flipped else panel, (left, top))
        colorbar = _apply_colormap(np.linspace(1, 0, colorbar_height)[:, None], 10, colorbar_height)
        image.paste(colorbar, (left + width + 6, top))
        _draw_text(image, left + width + 20, top + 5, f"{maximum} {unit.name}", 11)
        _draw_text(image, left + width + 20, top + colorbar_height - 5, str(minimum), 11)
        _draw_text(image, left, top - 12, f"{extent.name[:30]}: {'height' if extent.lesion_runs else 'thickness'}", 14)
    _draw_text(image, LEFT_MARGIN, 16, f"{scan_name[-55:]} {acquisition.eye or ''}", 17)
    _draw_text(image, LEFT_MARGIN, 42, _format_orientation(acquisition, is_flipped), 12)
    size_caption = (
        f"{size_mm[0]:.2f} mm wide, {size_mm[1]:.2f} mm high" if bscan_spacing and ascan_spacing else "Not to scale"
    )
    grid_caption = f"Grid of 1, 3 and 6 mm; center: {grid_center[1]}. " if grid_center else ""
    _draw_text(image, LEFT_MARGIN, 62, f"{size_caption}. {grid_caption}Gray: unknown.", 12)
    with write_atomically(path, durable=False) as partial_path:
        image.save(partial_path, "PNG", compress_level=1)


def _format_orientation(acquisition: Acquisition, is_flipped: bool) -> str:
    first, last, left, right = (GENERIC_SIDE_LABELS.get(side, side) for side in get_side_names(acquisition))
    top, bottom = (last, first) if is_flipped else (first, last)
    condition = ", if horizontal" if acquisition.eye and not acquisition.direction else ""
    return f"Top: {top}. Bottom: {bottom}. Left: {left}. Right: {right}{condition}."


def _compute_color_limits(values: EnFaceMap, is_lesion: bool) -> tuple[int, int]:
    """Return the integer minimum and maximum of the color scale. For a layer, percentiles exclude outlier A-scans."""
    finite_values = values[np.isfinite(values)]
    if not finite_values.size:
        return 0, 1
    minimum, maximum = (0, finite_values.max()) if is_lesion else np.percentile(finite_values, [0.2, 99.8])
    return math.floor(minimum), max(math.ceil(maximum), math.floor(minimum) + 1)


def _apply_colormap(normalized_values: EnFaceMap, width: int, height: int) -> Image.Image:
    colormap = matplotlib.colormaps["viridis"].with_extremes(bad="#bbbbbb")
    return Image.fromarray(colormap(normalized_values, bytes=True)).resize((width, height), Image.Resampling.NEAREST)


def _draw_grid(width: int, height: int, x: float, y: float, pixels_per_mm: float) -> Image.Image:
    """Return the ETDRS grid in white with a black outline. The center `x`, `y` is in fractions of the image size."""
    grid = Image.new("RGBA", (SUPERSAMPLING_FACTOR * width, SUPERSAMPLING_FACTOR * height))
    unit_circle = np.exp(1j * np.linspace(0, 2 * np.pi, 97))
    circles = [radius * unit_circle for radius in ETDRS_RADII_MM]
    diagonals = [np.array(ETDRS_RADII_MM[::2]) * direction for direction in unit_circle[12::24]]
    for color, line_width in (("black", 7), ("white", 3)):
        for line in circles + diagonals:
            points = SUPERSAMPLING_FACTOR * (complex(x * width, y * height) + pixels_per_mm * line)
            ImageDraw.Draw(grid).line(points.view(float).tolist(), color, line_width)
    return grid.reduce(SUPERSAMPLING_FACTOR)


def _draw_text(image: Image.Image, x: int, y: int, text: str, font_size: int) -> None:
    ImageDraw.Draw(image).text((x, y), " ".join(text.split()), "black", _load_font(font_size), anchor="lm")


@cache
def _load_font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"), size)
