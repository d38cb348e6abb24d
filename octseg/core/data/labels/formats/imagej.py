"""Parser for ImageJ .roi files and for the RoiSet .zip archives of the ROI Manager."""

import io
import re
import struct
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

import numpy as np

from octseg.core.data.labels.annotation import Annotation
from octseg.core.data.labels.annotation_checks import check_coordinates
from octseg.core.data.labels.formats.files import read_limited, read_prefix_and_suffix
from octseg.core.data.labels.formats.polygons import Points, make_rectangle
from octseg.core.data.labels.formats.rasterizer import Rasterizer
from octseg.core.data.scans.scan import Scan
from octseg.errors import OctsegError

if TYPE_CHECKING:
    from roifile import ImagejRoi

MAX_ROIS = 5_000
MAX_ROI_BYTES = 16 * 2**20
"""The limit on the total uncompressed size of all ROIs."""
DEFAULT_CLASS_NAME = "roi"
GENERATED_NAME_PATTERN = re.compile(r"(?:(\d{4,})-)?\d{4,}-\d{4,}(?:-\d{1,3})*")
"""A name that ImageJ generates: the slice number (in a stack), y, x, and a counter (for a duplicate name)."""


def is_imagej(path: Path) -> bool:
    excerpt = read_prefix_and_suffix(path)
    zip_member_match = re.search(rb"(?s)PK(\x03\x04.{26}|\x01\x02.{42})[^\0]{1,255}?\.(?i:roi)", excerpt)
    return excerpt.startswith(b"Iout") or bool(zip_member_match)


def read_imagej(path: Path, image_path: Path, scan: Scan, layers: Sequence[str]) -> Annotation:
    rasterizer = Rasterizer(scan.pixels.shape)
    unnamed_lines: dict[int, list[Points]] = {}
    for stem, data in _read_roi_files(path):
        roi = _parse_roi(data)
        roi_type = roi.roitype.name
        if roi.subtype.name in ("TEXT", "ARROW", "IMAGE") or roi_type in ("POINT", "ANGLE", "LINE"):
            continue
        class_name, slice_from_name = _parse_roi_name(roi.name.strip() or stem)
        bscan_index = _resolve_bscan_index(roi, slice_from_name, rasterizer.shape[0])
        if roi_type not in ("POLYLINE", "FREELINE"):
            rasterizer.add_polygon(class_name, _roi_to_rings(roi, rasterizer), bscan_index)
            continue
        # ImageJ's line coordinates refer to pixel centers, and its polygon coordinates to pixel corners.
        points = _roi_to_points(roi, rasterizer, closed=False) + 0.5
        if class_name == DEFAULT_CLASS_NAME:
            unnamed_lines.setdefault(bscan_index, []).append(points)
        else:
            rasterizer.add_line(class_name, points, bscan_index)
    _add_unnamed_lines(unnamed_lines, rasterizer)
    if not rasterizer.lines and not any(rasterizer.patches.values()):
        raise OctsegError("The file contains no area ROI and no segmented or freehand line.")
    return rasterizer.to_annotation(layers)


def _parse_roi_name(roi_name: str) -> tuple[str, int]:
    """Return the class name, without the counter that the ROI Manager appends, and the slice number.

    The slice number is 0 unless `roi_name` is a generated name that contains one.
    """
    if match := GENERATED_NAME_PATTERN.fullmatch(roi_name):
        return DEFAULT_CLASS_NAME, int(match[1] or 0)
    return re.sub(r"(?<=.)(-\d{1,3})+$", "", roi_name[:255]) or DEFAULT_CLASS_NAME, 0


def _add_unnamed_lines(unnamed_lines: dict[int, list[Points]], rasterizer: Rasterizer) -> None:
    """Add the `unnamed_lines` of each B-scan to `rasterizer` as "line 1", "line 2" and so on, from the top."""
    if len({len(lines) for lines in unnamed_lines.values()}) > 1:
        raise OctsegError("The B-scans have different numbers of unnamed lines. Name each line after its boundary.")
    for bscan_index, lines in unnamed_lines.items():
        for line_number, points in enumerate(sorted(lines, key=_compute_mean_depth), 1):
            rasterizer.add_line(f"line {line_number}", points, bscan_index)


def _read_roi_files(path: Path) -> list[tuple[str, bytes]]:
    """Return the file stem within the archive and the bytes of each ROI. The stem is "" for a single .roi file."""
    data = read_limited(path.open("rb"), MAX_ROI_BYTES)
    if path.suffix.lower() == ".roi":
        return [("", data)]
    if data.count(b"PK\x01\x02") > MAX_ROIS:
        raise OctsegError(f"The archive exceeds the limit of {MAX_ROIS:,} ROIs.")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = [(PurePosixPath(info.filename), info) for info in archive.infolist()]
        rois = [(file.stem, info) for file, info in members if file.suffix.lower() == ".roi" and file.name[0] != "."]
        if sum(info.file_size for _, info in rois) > MAX_ROI_BYTES:
            raise OctsegError(f"The uncompressed size exceeds the limit of {MAX_ROI_BYTES:,} bytes.")
        if any(info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for _, info in rois):
            raise OctsegError("The archive uses an unsupported compression method. Save it from the ROI Manager.")
        return [(stem, read_limited(archive.open(info), info.file_size)) for stem, info in rois]


def _parse_roi(data: bytes) -> ImagejRoi:
    from roifile import ImagejRoi

    # roifile ignores a truncated second header or name, which would change the class or the B-scan index.
    if (header2_offset := struct.unpack_from(">I", data, 60)[0]) > 0:
        name_offset, name_length, properties_offset, properties_length = struct.unpack_from(
            ">16xII16xII5x", data, header2_offset
        )
        if max(name_offset + 2 * name_length, properties_offset + 2 * properties_length) > len(data):
            raise EOFError
    return ImagejRoi.frombytes(data)


def _resolve_bscan_index(roi: ImagejRoi, slice_from_name: int, bscan_count: int) -> int:
    """Return the 0-based B-scan index of `roi`. ImageJ's positions are 1-based, and may be slices or frames."""
    position = roi.position or max(roi.z_position, roi.t_position) or slice_from_name or int(bscan_count == 1)
    if not position:
        raise OctsegError("An ROI has no stack position. Set it under Properties in the ROI Manager.")
    if not 0 < position <= bscan_count:
        raise OctsegError(f"An ROI is on slice {position}, but its scan has {bscan_count} B-scans.")
    return position - 1


def _roi_to_rings(roi: ImagejRoi, rasterizer: Rasterizer) -> list[Points]:
    if roi.multi_coordinates is not None:
        try:
            return [ring.astype(np.float64) for ring in roi.path2coords(roi.multi_coordinates)]
        except NotImplementedError as error:
            raise OctsegError(
                "A composite ROI contains curves, which are unsupported. Convert it to a mask."
            ) from error
    if roi.roitype.name in ("POLYGON", "FREEHAND", "TRACED"):
        return [_roi_to_points(roi, rasterizer, closed=True)]
    diameter = {"RECT": roi.rounded_rect_arc_size, "OVAL": np.inf}[roi.roitype.name]
    if roi.subpixelrect:
        return [make_rectangle(roi.xd, roi.yd, roi.xd + roi.widthd, roi.yd + roi.heightd, (diameter, diameter))]
    return [make_rectangle(roi.left, roi.top, roi.right, roi.bottom, (diameter, diameter))]


def _roi_to_points(roi: ImagejRoi, rasterizer: Rasterizer, closed: bool) -> Points:
    """Return the vertices of `roi`. A spline is interpolated, because the file stores only its control points."""
    from roifile import ROI_OPTIONS

    points = np.asarray(roi.coordinates(), np.float64)
    check_coordinates(points)
    if not roi.options & ROI_OPTIONS.SPLINE_FIT or len(points) < 3:
        return points
    from scipy.interpolate import CubicSpline

    rasterizer.reserve_pixels(2**16 + 2**10 * len(points))
    nodes = np.vstack([points, points[:1]]) if closed else points
    knots = np.append(0, np.sqrt(np.linalg.norm(np.diff(nodes, axis=0), axis=1)).clip(0.001).cumsum())
    sample_positions = np.interp(np.arange(16 * len(nodes) - 15) / 16, np.arange(len(nodes)), knots)
    return CubicSpline(knots, nodes, bc_type="periodic" if closed else "natural")(sample_positions)


def _compute_mean_depth(points: Points) -> float:
    x, y = points[points[:, 0].argsort()].T
    return float(np.interp(np.linspace(x[0], x[-1]), x, y).mean())
