"""Heidelberg's XML export. eyepy's reader fails on line and circle scans, and reads an empty laterality as left."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from octseg import Acquisition, OctsegError, Pattern, Scan, check_shape, open_image
from octseg.plugins.readers._errors import make_mismatch_error, suppress_read_errors, translate_read_errors
from octseg.plugins.readers._geometry import EYES, infer_scan_pattern
from octseg.plugins.readers._heidelberg import BOUNDARY_ORDER, SeriesReader, order_boundaries
from octseg.plugins.readers._images import to_grayscale
from octseg.plugins.readers._pixel_data import check_decompressed_size

MAX_BYTES = 2**26
MAX_TAGS = 2**19
CONTEXT_TAG = "OphthalmicAcquisitionContext"
LINE_COORDINATES = ("Start/Coord/X", "Start/Coord/Y", "End/Coord/X", "End/Coord/Y")


class HeidelbergXmlReader(SeriesReader):
    """Heidelberg XML exports, with their B-scan images in the same directory and the device's boundaries."""

    suffixes = (".xml",)

    def read_all(self, path: Path) -> Sequence[Scan]:
        with translate_read_errors(path, "a Heidelberg XML export"):
            scans = [
                _read_scan(path, series) for series in _parse_xml(path).iter("Series") if _find_bscan_elements(series)
            ]
        return self.require_scans(path, scans)

    def takes(self, path: Path) -> bool:
        with suppress(OSError), path.open("rb") as file:
            return b"<HEDX" in file.read(1024)
        return True

    def companions(self, path: Path) -> Sequence[Path]:
        with suppress_read_errors(path):
            return [
                _resolve_image_path(path, image)
                for image in _parse_xml(path).iterfind(".//Image/ImageData/ExamURL/../..")
            ]
        return ()

    def patient(self, path: Path) -> str | None:
        with suppress_read_errors(path), path.open("rb") as file:
            parser: Any = ElementTree.XMLPullParser(["end"])
            parser.feed(_decode_xml(file.read(8192)))
            patient_ids = (element.text or "" for _, element in parser.read_events() if element.tag == "PatientID")
            return next(patient_ids, "").strip() or None
        return None


def _decode_xml(content: bytes) -> str:
    if b"<!ENTITY" in content:
        raise ValueError("XML entities are rejected: their expansion is unbounded")
    return content.decode("utf-8-sig", "replace")


def _parse_xml(path: Path) -> Element:
    if path.stat().st_size > MAX_BYTES or (content := path.read_bytes()).count(b"<") + content.count(b"=") > MAX_TAGS:
        raise OctsegError(f"{path} exceeds the limit of {MAX_BYTES:,} bytes or {MAX_TAGS:,} tags.")
    return ElementTree.fromstring(_decode_xml(content))


def _find_bscan_elements(series: Element) -> list[Element]:
    return [image for image in series.iterfind("Image") if image.findtext("ImageType/Type") == "OCT"]


def _resolve_image_path(path: Path, image: Element) -> Path:
    """Return the file of `image` in the directory of `path`. ExamURL is a path on the exporting computer."""
    return path.parent / PureWindowsPath(image.findtext("ImageData/ExamURL", "").strip()).name


def _parse_number(image: Element, name: str) -> float:
    return float(image.findtext(f"{CONTEXT_TAG}/{name}") or "nan")


def _read_scan(path: Path, series: Element) -> Scan:
    images = _find_bscan_elements(series)
    shape = len(images), int(_parse_number(images[0], "Height")), int(_parse_number(images[0], "Width"))
    check_shape(path, shape)
    image_paths = [_resolve_image_path(path, image) for image in images]
    if missing_count := sum(not image_path.is_file() for image_path in image_paths):
        raise OctsegError(
            f"{path} is missing {missing_count} of its {len(image_paths)} B-scan images. "
            "Keep them in the same directory."
        )

    def read_bscan(image_path: Path) -> NDArray[Any]:
        pixels = to_grayscale(open_image(image_path))
        if pixels.shape != shape[1:]:
            raise make_mismatch_error(path)
        return pixels

    stored_size = sum(image_path.stat().st_size for image_path in set(image_paths))
    bscan_sizes = (read_bscan(image_path).size for image_path in image_paths)
    check_decompressed_size(path, shape[0] * shape[1] * shape[2], stored_size, bscan_sizes)
    pixels = np.stack([read_bscan(image_path) for image_path in image_paths])
    depths: dict[str, NDArray[np.float32]] = defaultdict(lambda: np.full(shape[::2], np.nan, np.float32))
    for index, image in enumerate(images):
        for line in image.iterfind("Segmentation/SegLine"):
            if (name := line.findtext("Name", "")) in BOUNDARY_ORDER:
                depths[name][index] = np.fromstring(line.findtext("Array", ""), np.float32, sep=" ").reshape(shape[2])
    return Scan(pixels, _parse_acquisition(series, images), boundaries=order_boundaries(depths))


def _parse_acquisition(series: Element, images: list[Element]) -> Acquisition:
    lines = np.array([[_parse_number(image, name) for name in LINE_COORDINATES] for image in images])
    line_pattern, direction, distance = infer_scan_pattern(lines)
    is_circular = all(image.find(f"{CONTEXT_TAG}/Center") is not None for image in images)
    pattern: Pattern | None = "circle" if is_circular else line_pattern
    spacing = distance, _parse_number(images[0], "ScaleY"), _parse_number(images[0], "ScaleX")
    return Acquisition.from_header(spacing, EYES.get(series.findtext("Laterality", "")), pattern, direction)
