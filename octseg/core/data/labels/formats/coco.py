"""Parser for COCO JSON, in which one file annotates many images."""

import logging
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.file_names import Stem
from octseg.core.data.labels.annotation import Annotation
from octseg.core.data.labels.annotation_checks import check_single_bscan, check_size
from octseg.core.data.labels.formats.files import read_json, read_prefix_and_suffix, translate_parse_errors
from octseg.core.data.labels.formats.polygons import CROSSING_COST, Patch
from octseg.core.data.labels.formats.rasterizer import SHAPE_COST, Rasterizer, collect_class_names
from octseg.core.data.scans.scan import Scan
from octseg.errors import OctsegError, join_truncated

log = logging.getLogger("octseg")
_parse_lock = threading.Lock()


@dataclass(frozen=True)
class _ImageRecord:
    file_name: str
    height: int | None
    width: int | None
    segmentations: list[tuple[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class _CocoIndex:
    class_names: tuple[str, ...]
    records_by_basename: dict[str, list[_ImageRecord]]


def is_coco(path: Path) -> bool:
    excerpt = read_prefix_and_suffix(path)
    return bool(
        re.search(rb'"(images|annotations|categories)"\s*:\s*\[', excerpt)
        and re.search(rb'"(file_name|image_id)"', excerpt)
    )


def list_coco_images(path: Path) -> list[str]:
    """Return the image file names that `path` lists, with forward slashes, or [] if it is not a COCO file."""
    with translate_parse_errors(path):
        if path.suffix.lower() != ".json" or not is_coco(path):
            return []
        return [record.file_name for records in _load_index(path).records_by_basename.values() for record in records]


def match_listed_images(path: Path, images: Mapping[Stem, Path]) -> Iterator[Stem]:
    """Yield the stems of the `images` of one directory that the COCO file at `path` lists.

    A COCO file may cover several directories, so a listed image that is not in `images` causes only a warning.
    """
    images_by_basename: dict[str, dict[Stem, Path]] = {}
    for stem, image_path in images.items():
        images_by_basename.setdefault(image_path.name, {})[stem] = image_path
    unmatched = []
    for listed_path in map(PurePosixPath, dict.fromkeys(list_coco_images(path))):
        if matched_stem := _resolve_listed_path(path, listed_path, images_by_basename.get(listed_path.name, {})):
            yield matched_stem
        else:
            unmatched.append(listed_path)
    if unmatched:
        log.warning("%s lists %d images that were not found: %s.", path, len(unmatched), join_truncated(unmatched, 3))


def read_coco(path: Path, image_path: Path, scan: Scan, layers: Sequence[str]) -> Annotation:
    index, shape = _load_index(path), scan.pixels.shape
    check_single_bscan(shape)
    record = _find_image_record(index, image_path)
    check_size((record.height or shape[1], record.width or shape[2]), shape[1:])
    rasterizer = Rasterizer(shape, index.class_names)
    for name, segmentation in record.segmentations:
        if isinstance(segmentation, dict):
            rasterizer.add_patch(name, _decode_rle(segmentation, rasterizer))
        else:
            for polygon in segmentation if isinstance(segmentation[0], list) else [segmentation]:
                rasterizer.add_polygon(name, [np.reshape(np.asarray(polygon, np.float64), (-1, 2))])
    return rasterizer.to_annotation()


def _load_index(path: Path) -> _CocoIndex:
    file_stat = path.stat()
    with _parse_lock:
        return _parse_index(path.resolve(), file_stat.st_mtime_ns, file_stat.st_size)


@lru_cache(maxsize=4)
def _parse_index(path: Path, *cache_key: int) -> _CocoIndex:
    document = read_json(path)
    if "annotations" not in document:
        raise OctsegError("The file lists images but no annotations. Export it with its labels.")
    categories = {category["id"]: str(category["name"]).strip() for category in document["categories"]}
    records = {
        image["id"]: _ImageRecord(image["file_name"].replace("\\", "/"), image.get("height"), image.get("width"))
        for image in document["images"]
    }
    if len(records) < len(document["images"]) or len(categories) < len(document["categories"]):
        raise OctsegError("Two images or two categories have the same id.")
    for annotation in document["annotations"]:
        if not annotation.get("segmentation"):
            raise OctsegError(
                "An annotation is a bounding box without a segmentation. Export the labels as segmentation, "
                "not as detection."
            )
        if annotation["image_id"] not in records or annotation["category_id"] not in categories:
            raise OctsegError("An annotation has an image_id or a category_id that the file does not list.")
        name = categories[annotation["category_id"]]
        records[annotation["image_id"]].segmentations.append((name, annotation["segmentation"]))
    used_category_ids = sorted({annotation["category_id"] for annotation in document["annotations"]})
    records_by_basename: dict[str, list[_ImageRecord]] = {}
    for record in records.values():
        records_by_basename.setdefault(record.file_name.rpartition("/")[2], []).append(record)
    class_names = collect_class_names(categories[category_id] for category_id in used_category_ids)
    return _CocoIndex(class_names, records_by_basename)


def _resolve_listed_path(path: Path, listed_path: PurePosixPath, candidates: Mapping[Stem, Path]) -> Stem | None:
    """Return the stem of the image that `listed_path` refers to, among `candidates` with the same basename.

    Of the two directory paths, the shorter must be a suffix of the longer.
    """
    directories = listed_path.parent.parts
    matches = [
        stem
        for stem in candidates
        if _count_common_suffix_parts(directories, stem[:-1]) == min(len(directories), len(stem) - 1)
    ]
    if len(matches) < 2:
        return matches[0] if matches else None
    relative_matches = [stem for stem in matches if candidates[stem].parent == path.parent / listed_path.parent]
    full_stem_matches = [stem for stem in matches if 0 < len(stem) - 1 <= len(directories)]
    if len(best_matches := relative_matches or full_stem_matches) != 1:
        raise OctsegError(
            f"{path} lists {listed_path}, which matches several images. Include the directory in each file_name."
        )
    return best_matches[0]


def _find_image_record(index: _CocoIndex, image_path: Path) -> _ImageRecord:
    """Return the record whose `file_name` has the longest common suffix with `image_path`.

    In a tie, a `file_name` that matches in full takes precedence.
    """
    image_parts = image_path.absolute().parts

    def score_match(record: _ImageRecord) -> tuple[int, bool]:
        record_parts = record.file_name.removeprefix("./").split("/")
        common_count = _count_common_suffix_parts(image_parts, record_parts)
        return common_count, common_count == len(record_parts)

    ranked_records = sorted(index.records_by_basename.get(image_path.name, []), key=score_match, reverse=True)
    if not ranked_records:
        raise OctsegError(f"The file does not list {image_path.name}.")
    if len(ranked_records) > 1 and score_match(ranked_records[0]) == score_match(ranked_records[1]):
        raise OctsegError(f"Several listed images match {image_path}. Include the directory in each file_name.")
    return ranked_records[0]


def _count_common_suffix_parts(first_parts: Sequence[str], second_parts: Sequence[str]) -> int:
    count = 0
    for first_part, second_part in zip(reversed(first_parts), reversed(second_parts), strict=False):
        if first_part != second_part:
            break
        count += 1
    return count


def _decode_rle(rle: dict[str, Any], rasterizer: Rasterizer) -> Patch:
    """Decode a run-length encoded mask. The runs are in column-major order and start with the background."""
    height, width = rasterizer.shape[1:]
    check_size(rle["size"], (height, width))
    rasterizer.reserve_pixels(SHAPE_COST + CROSSING_COST * len(rle["counts"]) + height * width // 2)
    runs = _decompress_runs(rle["counts"]) if isinstance(rle["counts"], str) else np.asarray(rle["counts"], np.int64)
    if runs.min() < 0 or runs.max() > height * width or runs.sum() != height * width:
        raise OctsegError(f"A run-length encoded mask does not sum to {height}x{width} pixels.")
    inside = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(width, height)
    columns = np.flatnonzero(inside.any(axis=1))
    left, right = (int(columns[0]), int(columns[-1]) + 1) if len(columns) else (0, 0)
    rasterizer.reserve_pixels((right - left) * height)
    return Patch(0, left, inside[left:right].T.copy())


def _decompress_runs(text: str) -> NDArray[np.int64]:
    """Decode the run lengths in `text`, which holds signed integers at five bits per character, low bits first.

    From the fourth on, each integer is the difference from the run length two positions earlier.
    """
    codes = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - ord("0")
    ends = np.flatnonzero(codes & 32 == 0)
    lengths = np.diff(ends, prepend=-1)
    starts = ends + 1 - lengths
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - starts.repeat(lengths)), starts)
    runs -= (codes[ends] >> 4 & 1) << 5 * lengths
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
