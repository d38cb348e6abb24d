"""Infer the shape and position of an annotation's reference scan from the annotation file alone."""

from pathlib import Path

import numpy as np

from octseg.core.data.labels.annotation_checks import Shape
from octseg.core.data.labels.formats.boundary_csv import MAX_CELLS, find_header, parse_table
from octseg.core.data.labels.formats.files import read_limited, translate_parse_errors
from octseg.core.data.labels.formats.slicer import (
    get_file_affine,
    get_reference_extent,
    get_reference_offset,
    read_header,
)
from octseg.core.data.scans.grids import volume_scan
from octseg.core.data.scans.limits import check_shape
from octseg.core.data.scans.scan import Scan
from octseg.errors import OctsegError


def infer_boundary_table_shape(path: Path) -> Shape:
    """Return the shape that ends at the table's largest B-scan and A-scan indices. The unknown depth is set to 1."""
    with translate_parse_errors(path):
        data = read_limited(path.open("rb"))
        if (header := find_header(data)) is None:
            raise OctsegError("Not a boundary table: the 'ascan' column is missing.")
        column_maxima = np.nan_to_num(parse_table(data, header), posinf=0).max(0)
    bscan_count = 1 if header.bscan_column is None else int(column_maxima[-2]) + 1
    ascan_count = int(column_maxima[-1]) + 1
    if bscan_count * ascan_count * len(header.boundary_columns) > MAX_CELLS:
        raise OctsegError(
            f"{path} spans {bscan_count} B-scans of {ascan_count} A-scans, "
            f"which exceeds the limit of {MAX_CELLS:,} depth values."
        )
    shape = bscan_count, 1, ascan_count
    check_shape(path, shape)
    return shape


def create_slicer_reference_scan(path: Path) -> Scan:
    """Return an all-zero scan on the grid of a Slicer segmentation, extended to its reference extent if cropped."""
    with translate_parse_errors(path), path.open("rb") as file:
        header = read_header(file)
        affine, offset = get_file_affine(header), get_reference_offset(header).clip(0)
        affine[:3, 3] -= affine[:3, :3] @ offset
        sizes = header["sizes"][-3:] + offset
        if (extent := get_reference_extent(header)) is not None:
            sizes = np.maximum(sizes, extent[1::2] + 1)
    spacing = np.linalg.norm(affine[:3, :3], axis=0).tolist()
    return volume_scan(path, sizes.tolist(), lambda: np.zeros(sizes.prod(), np.uint8), affine, spacing)
