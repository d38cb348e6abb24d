"""Parser for labelme JSON, which has one file per image. Later shapes overwrite earlier ones."""

import base64
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from octseg.core.data.labels.annotation import Annotation
from octseg.core.data.labels.annotation_checks import check_single_bscan, check_size
from octseg.core.data.labels.formats.files import read_json, read_prefix_and_suffix
from octseg.core.data.labels.formats.polygons import Patch, make_rectangle
from octseg.core.data.labels.formats.rasterizer import SHAPE_COST, Rasterizer
from octseg.core.data.scans.scan import Scan
from octseg.errors import OctsegError

DECODING_COST = 4
"""The cost of decoding one PNG pixel, in pixels of the rasterizer's budget."""


def is_labelme(path: Path) -> bool:
    return bool(re.search(rb'"imagePath"\s*:|"shapes"\s*:\s*\[\s*\{\s*"(label|points)"', read_prefix_and_suffix(path)))


def read_labelme(path: Path, image_path: Path, scan: Scan, layers: Sequence[str]) -> Annotation:
    document, shape = read_json(path), scan.pixels.shape
    check_single_bscan(shape)
    check_size((document.get("imageHeight") or shape[1], document.get("imageWidth") or shape[2]), shape[1:])
    items = [item for item in document["shapes"] if item.get("shape_type") not in ("point", "points")]
    if document["shapes"] and not items:
        raise OctsegError("The file contains only points. Draw each region as a polygon, or its boundaries as lines.")
    rasterizer = Rasterizer(shape)
    for item in items:
        name, points = item["label"].strip(), item["points"]
        match item.get("shape_type") or "polygon":
            case "polygon" | "oriented_rectangle":
                rasterizer.add_polygon(name, [points])
            case "rectangle":
                rasterizer.add_polygon(name, [make_rectangle(*np.min(points, axis=0), *np.max(points, axis=0))])
            case "circle":
                (x, y), radius = points[0], math.dist(*points)
                circle = make_rectangle(x - radius, y - radius, x + radius, y + radius, (math.inf, math.inf))
                rasterizer.add_polygon(name, [circle])
            case "line" | "linestrip":
                rasterizer.add_line(name, points)
            case "mask":
                rasterizer.add_patch(name, _decode_mask(item, rasterizer))
            case _:
                raise OctsegError("A shape has an unsupported shape_type. Redraw it as a polygon.")
    return rasterizer.to_annotation(layers, preserve_order=True)


def _decode_mask(item: dict[str, Any], rasterizer: Rasterizer) -> Patch:
    """Decode the base64 PNG of a mask shape. Its top-left pixel is at the first point of `item`."""
    left, top = map(int, item["points"][0])
    height, width = rasterizer.shape[1:]
    with Image.open(io.BytesIO(base64.b64decode(item["mask"])), formats=["PNG"]) as mask:
        overlaps_scan = -mask.height < top < height and -mask.width < left < width
        if not overlaps_scan or mask.height * mask.width > 4 * height * width:
            raise OctsegError(f"A mask shape lies outside the scan's {height}x{width} pixels, or is too large.")
        rasterizer.reserve_pixels(SHAPE_COST + DECODING_COST * mask.height * mask.width)
        inside = np.asarray(mask.convert("L")) > 0
    return Patch(max(top, 0), max(left, 0), inside[max(-top, 0) : height - top, max(-left, 0) : width - left])
