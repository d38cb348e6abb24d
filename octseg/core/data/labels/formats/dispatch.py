"""Detect the format of an annotation file and call its parser."""

import csv
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from octseg.core.data.labels.annotation import Annotation
from octseg.core.data.labels.formats.boundary_csv import is_boundary_csv, read_boundary_csv
from octseg.core.data.labels.formats.coco import is_coco, read_coco
from octseg.core.data.labels.formats.files import translate_parse_errors
from octseg.core.data.labels.formats.imagej import is_imagej, read_imagej
from octseg.core.data.labels.formats.iowa import is_iowa, read_iowa
from octseg.core.data.labels.formats.labelme import is_labelme, read_labelme
from octseg.core.data.labels.formats.slicer import is_slicer, read_slicer
from octseg.core.data.labels.formats.yolo import is_yolo, read_yolo
from octseg.core.data.scans.scan import Scan
from octseg.errors import OctsegError


class AnnotationFormat(NamedTuple):
    suffixes: tuple[str, ...]
    is_match: Callable[[Path], bool]
    read_file: Callable[[Path, Path, Scan, Sequence[str]], Annotation]


FORMATS = (
    AnnotationFormat((".csv", ".tsv"), is_boundary_csv, read_boundary_csv),
    AnnotationFormat((".xml.gz", ".xml"), is_iowa, read_iowa),
    AnnotationFormat((".json",), is_labelme, read_labelme),
    AnnotationFormat((".json",), is_coco, read_coco),
    AnnotationFormat((".txt",), is_yolo, read_yolo),
    AnnotationFormat((".seg.nrrd", ".nrrd"), is_slicer, read_slicer),
    AnnotationFormat((".roi", ".zip"), is_imagej, read_imagej),
)
SUFFIXES = tuple(dict.fromkeys(suffix for file_format in FORMATS for suffix in file_format.suffixes))
"""A compound suffix such as `.seg.nrrd` precedes the shorter suffix that it ends with."""


def is_annotation(path: Path) -> bool:
    """Return whether `path` is an annotation file, based on its first and last bytes.

    Most corrupt annotation files therefore still match, and `read_annotation` rejects them with their path.
    """
    return any(_is_format_match(file_format, path) for file_format in _find_formats_by_suffix(path))


def read_annotation(path: Path, image_path: Path, scan: Scan, layers: Sequence[str] = ()) -> Annotation:
    """Read the annotation at `path` for `scan`, which was read from `image_path`.

    The pixel values of `scan` are not accessed. `layers` are layer names from top to bottom.
    """
    with translate_parse_errors(path):
        if not (candidates := _find_formats_by_suffix(path)):
            raise OctsegError(f"An annotation file must have one of the suffixes {', '.join(SUFFIXES)}.")
        file_format = next((candidate for candidate in candidates if _is_format_match(candidate, path)), candidates[0])
        return file_format.read_file(path, image_path, scan, layers)


def _find_formats_by_suffix(path: Path) -> list[AnnotationFormat]:
    return [file_format for file_format in FORMATS if path.name.lower().endswith(file_format.suffixes)]


def _is_format_match(file_format: AnnotationFormat, path: Path) -> bool:
    with suppress(OSError, EOFError, ValueError, csv.Error, zlib.error):
        return file_format.is_match(path)
    return False
