"""Parser for YOLO segmentation text. Each line is a polygon: a class index, then x, y pairs normalized to [0, 1]."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.labels.annotation import Annotation
from octseg.core.data.labels.annotation_checks import check_single_bscan
from octseg.core.data.labels.formats.files import (
    PREFIX_BYTES,
    read_limited,
    read_prefix_and_suffix,
    translate_parse_errors,
)
from octseg.core.data.labels.formats.rasterizer import Rasterizer
from octseg.core.data.scans.scan import Scan
from octseg.errors import OctsegError

CLASS_NAME_FILES = ("classes.txt", "classes.names", "obj.names", "data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
NON_ANNOTATION_STEMS = ("classes", "labels", "readme", "license", "notes", "train", "val", "valid", "test")
MAX_TEXT_BYTES = 4 * 2**20
COORDINATE_TOLERANCE = 0.5
"""The distance that a point may lie outside the image, as a fraction of the image size."""


def is_yolo(path: Path) -> bool:
    tokens = read_prefix_and_suffix(path).decode("utf-8-sig", "replace").strip().partition("\n")[0].split()
    if not tokens:
        return path.stem.lower() not in NON_ANNOTATION_STEMS
    if len(tokens) < 5 or not re.fullmatch(r"\d+(\.0*)?", tokens[0]):
        return False
    coordinates = np.array(tokens[1:5], np.float64)
    return bool(coordinates.any()) and _is_normalized(coordinates)


def read_yolo(path: Path, image_path: Path, scan: Scan, layers: Sequence[str]) -> Annotation:
    shape, class_names = scan.pixels.shape, _find_class_names(path)
    check_single_bscan(shape)
    _, height, width = shape
    rasterizer = Rasterizer(shape, class_names.values())
    lines = read_limited(path.open("rb"), MAX_TEXT_BYTES).decode("utf-8-sig").splitlines()
    for line_number, line in enumerate(lines, 1):
        if not (tokens := line.split()):
            continue
        class_index, coordinates = float(tokens[0]), np.array(tokens[1:], np.float64)
        if len(coordinates) in (4, 5):
            raise OctsegError(
                f"Line {line_number} is a bounding box, not a polygon. Export the labels as segmentation, "
                "not as detection."
            )
        if len(coordinates) < 6 or len(coordinates) % 2 or class_index < 0 or not class_index.is_integer():
            raise OctsegError(f"Line {line_number} is not a class index followed by three or more x, y pairs.")
        if not _is_normalized(coordinates):
            raise OctsegError(
                f"Line {line_number} has a coordinate that is not a fraction of the image size, from 0 to 1."
            )
        if class_names and class_index not in class_names:
            raise OctsegError(
                f"Line {line_number} uses class {class_index:g}, which is not in the list of class names."
            )
        name = class_names.get(int(class_index), f"class {class_index:g}")
        rasterizer.add_polygon(name, [coordinates.reshape(-1, 2) * (width, height)])
    return rasterizer.to_annotation()


def _is_normalized(coordinates: NDArray[np.float64]) -> bool:
    """Return whether all `coordinates` are within `COORDINATE_TOLERANCE` of the range [0, 1]."""
    return bool((np.abs(coordinates - 0.5) <= 0.5 + COORDINATE_TOLERANCE).all())


def _find_class_names(path: Path) -> dict[int, str]:
    """Return the names by class index from the nearest of `CLASS_NAME_FILES` in the four parents of `path`."""
    for directory in path.absolute().parents[:4]:
        for names_path in map(directory.joinpath, CLASS_NAME_FILES):
            if names_path.is_file() and (names := _read_class_names(names_path, names_path.stat().st_mtime_ns)):
                return names
    return {}


@lru_cache(maxsize=16)
def _read_class_names(path: Path, cache_key: int) -> dict[int, str]:
    with translate_parse_errors(path):
        text = read_limited(path.open("rb"), PREFIX_BYTES).decode("utf-8-sig")
        if path.suffix in (".yaml", ".yml"):
            import yaml

            # BaseLoader constructs only strings, lists and mappings.
            names = (yaml.load(text, yaml.BaseLoader) or {}).get("names", [])
        else:
            names = text.strip().splitlines()
        if isinstance(names, str):
            raise OctsegError("The value of 'names' is not a list.")
        indexed_names = names.items() if isinstance(names, dict) else enumerate(names)
        return dict(sorted((int(class_index), name.strip()) for class_index, name in indexed_names))
