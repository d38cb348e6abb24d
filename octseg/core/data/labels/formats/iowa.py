"""Parser for the surfaces XML of the Iowa Reference Algorithms (OCTExplorer)."""

import gzip
import re
from collections.abc import Sequence
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from octseg.core.data.labels.annotation import Annotation
from octseg.core.data.labels.annotation_checks import Shape, check_coordinates, check_size
from octseg.core.data.labels.boundaries import Boundaries, Depths, check_boundary_count, rasterize_boundaries
from octseg.core.data.labels.formats.files import PREFIX_BYTES, read_limited, translate_parse_errors
from octseg.core.data.scans.limits import check_shape, filter_plausible_spacing
from octseg.core.data.scans.scan import Acquisition, Eye, Scan
from octseg.errors import OctsegError

MAX_MARKUP_COUNT = 1_000_000
"""The limit on the number of XML tags and attributes, excluding the <y> tags of the depths."""
EYE_BY_LATERALITY: dict[str, Eye] = {"OD": "OD", "OS": "OS"}


@dataclass(frozen=True)
class Surfaces:
    shape: Shape
    """The shape of the segmented scan."""
    boundaries: Boundaries
    """Depths are NaN in the A-scans that the file lists under <undefined_region>."""
    acquisition: Acquisition


def is_iowa(path: Path) -> bool:
    with _open_file(path) as file:
        return bool(re.search(rb"<surfaces[\s>]", file.read1(PREFIX_BYTES)))


def read_iowa(path: Path, image_path: Path, scan: Scan, layers: Sequence[str]) -> Annotation:
    surfaces = _parse_surfaces(path)
    check_size(surfaces.shape, scan.pixels.shape)
    return rasterize_boundaries(surfaces.boundaries, surfaces.shape, layers)


def read_surfaces(path: Path) -> Surfaces:
    """Read the shape, boundaries and acquisition metadata from `path`, which suffice to measure without the scan."""
    with translate_parse_errors(path):
        return _parse_surfaces(path)


def _open_file(path: Path) -> BufferedIOBase:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def _parse_surfaces(path: Path) -> Surfaces:
    # Strip the <y> tags so that each <bscan> is one text node. An element per depth takes 10x the time and memory.
    header, separator, body = read_limited(_open_file(path)).partition(b"<surface>")
    data = header + separator + body.replace(b"<y>", b"").replace(b"</y>", b" ")
    if b"<!DOCTYPE" in data or data.count(b"<") + data.count(b"=") > MAX_MARKUP_COUNT:
        raise OctsegError("The XML does not have the structure of an Iowa surfaces file.")
    root = ElementTree.fromstring(data.decode("utf-8-sig"))
    bscan_count, height, width = (int(root.findtext(f"scan_characteristics/size/{axis}", "")) for axis in "zyx")
    check_shape(Path(path.name), (bscan_count, height, width))
    if root.findtext("unit", "voxel").strip() != "voxel":
        raise OctsegError("The <unit> of the depths is not 'voxel'.")
    surfaces = root.findall("surface")
    check_boundary_count(len(surfaces))
    if body.count(b"<y>") < len(surfaces) * bscan_count * width:
        raise OctsegError(f"The surfaces have fewer than the {bscan_count}x{width} depths that <size> declares.")
    boundaries = {_parse_surface_name(surface): _parse_depths(surface, bscan_count, width) for surface in surfaces}
    if len(boundaries) != len(surfaces) or len(surfaces) != int(root.findtext("surface_num", len(surfaces))):
        raise OctsegError("The number of surfaces differs from <surface_num>, or two surfaces have the same name.")
    undefined = [[int(ascan.findtext(axis, "")) for axis in "zx"] for ascan in root.iterfind("undefined_region/ascan")]
    undefined_indices = np.ravel_multi_index(tuple(np.array(undefined, int).reshape(-1, 2).T), (bscan_count, width))
    for depths in boundaries.values():
        depths.put(undefined_indices, np.nan)
    return Surfaces((bscan_count, height, width), boundaries, _parse_acquisition(root, bscan_count))


def _parse_surface_name(surface: ElementTree.Element) -> str:
    """Return the abbreviation in a name such as "Inner boundary of RPE (IB_RPE)", or else the full name."""
    name = surface.findtext("name", "").strip()
    return name[:-1].rpartition("(")[2] if name.endswith(")") else name


def _parse_depths(surface: ElementTree.Element, bscan_count: int, width: int) -> Depths:
    rows = [np.array((bscan.text or "").split(maxsplit=width), np.float32) for bscan in surface.iterfind("bscan")]
    depths = np.stack(rows)
    if depths.shape != (bscan_count, width):
        raise OctsegError(f"A surface does not have the {bscan_count}x{width} depths that <size> declares.")
    check_coordinates(depths)
    return depths


def _parse_acquisition(root: ElementTree.Element, bscan_count: int) -> Acquisition:
    def get_field(field: str) -> str:
        return root.findtext(f"scan_characteristics/{field}", "").strip()

    voxel_size = [
        float(get_field(f"voxel_size/{axis}") or 0) if get_field("voxel_size/unit") == "mm" else 0 for axis in "zyx"
    ]
    bscan_spacing, row_spacing, ascan_spacing = filter_plausible_spacing(voxel_size)
    eye = EYE_BY_LATERALITY.get(get_field("laterality").upper())
    return Acquisition(
        spacing=(bscan_spacing if bscan_count > 1 else None, row_spacing, ascan_spacing),
        spacing_origin="header" if row_spacing or ascan_spacing else None,
        eye=eye,
        eye_origin="header" if eye else None,
        pattern="volume" if bscan_count > 1 else None,
    )
