"""The gallery of the worst, median and best scans, each an image with transparent overlays."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor
from scipy.ndimage import morphological_gradient

from octseg.core.data.labels.classes import IGNORE
from octseg.core.data.labels.labeled import LabeledScan
from octseg.core.data.scans.pixels import Uint8Array, resize_labels, resize_scan
from octseg.core.inference.model import Prediction
from octseg.core.plotting.colors import get_color
from octseg.core.plotting.image_grid import create_hatch_mask

DISPLAY_WIDTH, MIN_DISPLAY_HEIGHT = 512, 150
ERROR_COLORS = {"true_positive": "#0072b2", "false_positive": "#d55e00", "false_negative": "#f0e442"}
UNCERTAINTY_COLOR, UNCERTAINTY_LEVELS = "#ff5fd2", 16
TRANSPARENT = 0, 0, 0, 0


@dataclass(frozen=True)
class GalleryItem:
    rank: str
    name: str
    dice: float | None
    display_size: tuple[int, int]
    scan_url: str
    overlay_urls: dict[str, str]
    """Data URLs like `scan_url`, by overlay name."""


def select_examples(dice_scores: Sequence[float | None]) -> dict[int, str]:
    """Return the rank label by scan index, for up to two scans per rank.

    A scan with an undefined Dice is selected only if no scan has a defined Dice.
    """
    order = [index for _, index in sorted((dice, index) for index, dice in enumerate(dice_scores) if dice is not None)]
    if len(order) < 2:
        return {order[0] if order else 0: "Example"}
    count_per_rank = 2 if len(order) >= 6 else 1
    median_start = (len(order) - count_per_rank + 1) // 2
    indices_by_rank = {
        "Worst": order[:count_per_rank],
        "Median": order[median_start : median_start + count_per_rank],
        "Best": order[-count_per_rank:],
    }
    return {index: rank for rank, indices in indices_by_rank.items() for index in indices}


def render_gallery_item(rank: str, dice: float | None, scan: LabeledScan, prediction: Prediction) -> GalleryItem:
    assert prediction.uncertainty is not None
    height, width = scan.pixels.shape
    display_size = int(np.clip(DISPLAY_WIDTH * height / width, MIN_DISPLAY_HEIGHT, DISPLAY_WIDTH)), DISPLAY_WIDTH
    stored_size = min(height, display_size[0]), min(width, DISPLAY_WIDTH)
    truth, predicted = resize_labels(scan.ground_truth, stored_size), resize_labels(prediction.labels, stored_size)
    errors = np.select([truth == IGNORE, (truth == predicted) & (truth > 0), predicted > 0, truth > 0], [0, 1, 2, 3])
    max_level = UNCERTAINTY_LEVELS - 1
    uncertainty = resize_scan((prediction.uncertainty * max_level).round().astype(np.uint8), stored_size)
    class_colors = [get_color(index) for index in range(len(prediction.logits) - 1)]
    outlines = _compute_outlines(resize_labels(truth, display_size), len(class_colors) + 1)

    prediction_palette = [TRANSPARENT, *(_to_rgba(color, 0.45) for color in class_colors)]
    error_palette = [TRANSPARENT, *map(_to_rgba, ERROR_COLORS.values(), (0.55, 0.8, 0.65), strict=True)]
    uncertainty_palette = [_to_rgba(UNCERTAINTY_COLOR, (level / max_level) ** 0.6) for level in range(max_level + 1)]
    outline_palette = [TRANSPARENT, *(_to_rgba(color, 1) for color in [*class_colors, "#cccccc"])]
    overlay_urls = {
        "prediction": _encode_overlay(predicted, prediction_palette),
        "errors": _encode_overlay(errors, error_palette),
        "uncertainty": _encode_overlay(uncertainty, uncertainty_palette),
        "truth": _encode_overlay(outlines, outline_palette),
    }
    scan_url = _to_data_url(Image.fromarray(resize_scan(scan.pixels, stored_size)), "jpeg", quality=85)
    return GalleryItem(rank, scan.entry.name, dice, display_size, scan_url, overlay_urls)


def _compute_outlines(labels: Uint8Array, hatch_index: int) -> Uint8Array:
    """Return palette indices: the class index on each class's outline, and `hatch_index` hatched on ignored pixels."""
    outlines = labels * (morphological_gradient(labels, (3, 3)) > 0)
    if IGNORE in labels:
        outlines = np.where(labels == IGNORE, hatch_index * create_hatch_mask(labels.shape), outlines)
    return outlines.astype(np.uint8)


def _to_rgba(color: str, opacity: float) -> tuple[int, ...]:
    return *ImageColor.getrgb(color), round(255 * opacity)


def _encode_overlay(palette_indices: NDArray[Any], palette: Sequence[tuple[int, ...]]) -> str:
    image = Image.fromarray(palette_indices.astype(np.uint8))
    image.putpalette([channel for color in palette for channel in color], "RGBA")
    return _to_data_url(image, "png")


def _to_data_url(image: Image.Image, image_format: str, **save_options: Any) -> str:
    image.save(buffer := io.BytesIO(), image_format, **save_options)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
