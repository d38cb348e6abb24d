"""Read and write boundary tables, which have one row per A-scan and one column per boundary."""

import csv
import io
import math
import re
from array import array
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.labels.annotation import Annotation
from octseg.core.data.labels.annotation_checks import MAX_COORDINATE, Shape
from octseg.core.data.labels.boundaries import (
    ABSENT,
    Boundaries,
    Depths,
    check_boundary_count,
    find_paired_bands,
    rasterize_boundaries,
)
from octseg.core.data.labels.formats.files import PREFIX_BYTES, read_limited, read_prefix_and_suffix
from octseg.core.data.scans.scan import Scan
from octseg.core.runtime.storage import write_atomically
from octseg.errors import OctsegError

BSCAN_COLUMN_NAMES, ASCAN_COLUMN_NAMES = ("bscan", "slice"), ("ascan", "x", "column")
ABSENT_TOKEN = "absent"
MISSING_TOKENS = ("", "nan", "na", "n/a", "#n/a", "null", "-")
MAX_HEADER_SEARCH_ROWS = 50
MAX_CELLS = 7_000_000
CELL_START_PATTERN, FORMULA_PATTERN = r"(^|[;\t])", r"(?=\s*[=+\-@'])"
"""Concatenated, these match where a spreadsheet would start a formula. An apostrophe inserted there escapes it."""


class Header(NamedTuple):
    row_index: int
    delimiter: str
    cells: list[str]
    bscan_column: int | None
    """The index of the B-scan column."""
    ascan_column: int
    """The index of the A-scan column."""

    @property
    def boundary_columns(self) -> list[int]:
        """The indices of the boundary columns."""
        return [
            index
            for index, cell in enumerate(self.cells)
            if cell and index not in (self.bscan_column, self.ascan_column)
        ]


def is_boundary_csv(path: Path) -> bool:
    header = find_header(read_prefix_and_suffix(path))
    if header is None or not header.boundary_columns:
        return False
    manifest_or_point_columns = {"image", "y"} & {cell.lower() for cell in header.cells}
    return not manifest_or_point_columns


def read_boundary_csv(path: Path, image_path: Path, scan: Scan, layers: Sequence[str]) -> Annotation:
    return rasterize_boundaries(read_boundaries(path, scan.pixels.shape), scan.pixels.shape, layers)


def read_boundaries(path: Path, shape: Shape) -> dict[str, Depths]:
    """Return depths in pixels, of shape (B-scan, A-scan), by boundary name, for a scan of `shape`.

    A missing depth is NaN, and an `absent` cell is `ABSENT`.
    """
    data = read_limited(path.open("rb"))
    if (header := find_header(data)) is None:
        raise OctsegError(
            "The table has no 'ascan' column. Save it as CSV UTF-8 with the columns bscan, ascan and one per boundary."
        )
    names = [
        re.sub(f"{CELL_START_PATTERN}'{FORMULA_PATTERN}", r"\1", header.cells[index])
        for index in header.boundary_columns
    ]
    check_boundary_count(len(names))
    if len(set(names)) < len(names):
        raise OctsegError("Two boundary columns have the same name.")
    if header.bscan_column is None and shape[0] > 1:
        raise OctsegError(f"The table has no 'bscan' column, but its scan has {shape[0]} B-scans.")
    if max(data.count(b"\n"), data.count(b"\r")) > 2 * shape[0] * shape[2] + 10_000:
        raise OctsegError(f"The table has too many rows for a scan with {shape[0]} B-scans of {shape[2]} A-scans.")
    if data.count(header.delimiter.encode()) > MAX_CELLS:
        raise OctsegError(f"The table exceeds the limit of {MAX_CELLS:,} cells.")
    table = parse_table(data, header)
    flat_indices = _to_indices(table[:, -1], shape[2], "A-scan")
    if header.bscan_column is not None:
        flat_indices += shape[2] * _to_indices(table[:, -2], shape[0], "B-scan")
    if (row_counts := np.bincount(flat_indices)).max() > 1:
        bscan_index, ascan_index = divmod(row_counts.argmax(), shape[2])
        raise OctsegError(f"The table lists B-scan {bscan_index}, A-scan {ascan_index} more than once.")
    depths = np.full((len(names), shape[0] * shape[2]), np.nan, np.float32)
    depths[:, flat_indices] = table[:, : len(names)].T
    return dict(zip(names, depths.reshape(-1, shape[0], shape[2]), strict=True))


def write_boundaries(path: Path, boundaries: Boundaries) -> None:
    """Write `boundaries` as CSV. NaN is an empty cell, or `absent` if both the top and bottom of a layer are NaN."""
    names = list(boundaries)
    depths = np.stack(list(boundaries.values()), axis=-1)
    for band in find_paired_bands(names):
        top, bottom = depths[..., names.index(band.upper)], depths[..., names.index(band.lower)]
        absent = np.isnan(top) & np.isnan(bottom)
        top[absent] = bottom[absent] = ABSENT
    unique_depths = np.unique(depths)
    formatted_depths = np.array([_format_depth(depth) for depth in unique_depths.tolist()], object)
    with (
        write_atomically(path, durable=False) as temporary_path,
        temporary_path.open("w", newline="", encoding="utf-8") as file,
    ):
        csv.writer(file).writerow(
            ["bscan", "ascan", *(re.sub(CELL_START_PATTERN + FORMULA_PATTERN, r"\1'", name) for name in names)]
        )
        for bscan_index, bscan_depths in enumerate(depths):
            rows = formatted_depths[unique_depths.searchsorted(bscan_depths)].tolist()
            file.write(
                "".join(f"{bscan_index},{ascan_index},{','.join(cells)}\r\n" for ascan_index, cells in enumerate(rows))
            )


def _format_depth(depth: float) -> str:
    return "" if math.isnan(depth) else ABSENT_TOKEN if depth == ABSENT else f"{depth:.2f}"


def find_header(data: bytes) -> Header | None:
    """Return the first row of `data` that has an A-scan column, split by the delimiter that yields the most cells."""
    text, candidates = data[:PREFIX_BYTES].decode("utf-8-sig", "replace"), []
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        for row_index, cells in enumerate(islice(rows, MAX_HEADER_SEARCH_ROWS)):
            keys = [re.sub(r"[\s_-]", "", cell.lower()) for cell in cells]
            bscan_column, ascan_column = (
                next((keys.index(name) for name in column_names if name in keys), None)
                for column_names in (BSCAN_COLUMN_NAMES, ASCAN_COLUMN_NAMES)
            )
            if ascan_column is not None:
                stripped_cells = [cell.strip() for cell in cells]
                candidates.append(Header(row_index, delimiter, stripped_cells, bscan_column, ascan_column))
                break
    return max(candidates, key=lambda header: len(header.cells), default=None)


def _iterate_rows(data: bytes, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each row. Limits the row length, since `csv` limits only the cell length."""
    stream, row_length = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline=""), 0

    def read_lines() -> Iterator[str]:
        nonlocal row_length
        while line := stream.readline(PREFIX_BYTES):
            row_length += len(line)
            if row_length >= PREFIX_BYTES:
                raise OctsegError(f"A row exceeds the limit of {PREFIX_BYTES:,} characters.")
            yield line

    reader = csv.reader(read_lines(), delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        row_length = 0
        yield reader.line_num, cells


def parse_table(data: bytes, header: Header) -> NDArray[np.float32]:
    """Parse the rows of `data` below `header` into an array of shape (row, column).

    The columns are the boundaries, then the B-scan index if the table has one, then the A-scan index.
    """
    columns = [
        *header.boundary_columns,
        *(column for column in (header.bscan_column, header.ascan_column) if column is not None),
    ]
    parse_cell = lru_cache(2**17)(partial(_parse_cell, header.delimiter != ","))
    column_count, values = max(columns) + 1, array("f")
    for line_number, cells in islice(_iterate_rows(data, header.delimiter), header.row_index + 1, None):
        if len(cells) != column_count:
            if "".join(cells[len(header.cells) :]).strip():
                raise OctsegError(f"Line {line_number} has more cells than the header.")
            cells += [""] * (column_count - len(cells))
        if not cells[header.ascan_column].strip() and not "".join(cells).strip():
            continue
        try:
            values.fromlist([parse_cell(cells[column]) for column in columns])
        except ValueError:
            if [cell.strip() for cell in cells] != header.cells:
                raise OctsegError(
                    f"Line {line_number} has a cell that is not a number from 0 to {MAX_COORDINATE:,}. "
                    "Specify depths in pixels, leave missing depths blank, and remove columns that are not boundaries."
                ) from None
    if not values:
        raise OctsegError("The table has no rows below its header.")
    return np.frombuffer(values, np.float32).reshape(-1, len(columns))


def _parse_cell(allow_decimal_comma: bool, cell: str) -> float:
    token = cell.strip().lower()
    if token in MISSING_TOKENS:
        return math.nan
    if token == ABSENT_TOKEN:
        return ABSENT
    value = float(token.replace(",", ".") if allow_decimal_comma else token)
    if not -0.5 <= value <= MAX_COORDINATE:
        raise ValueError(cell)
    return value


def _to_indices(values: NDArray[np.float32], axis_size: int, axis_name: str) -> NDArray[np.int64]:
    if not (np.isfinite(values) & (values == np.rint(values))).all():
        raise OctsegError(f"The {axis_name} index must be an integer in every row.")
    if values.max() == axis_size:
        raise OctsegError(
            f"The table counts {axis_name}s from 1: it lists {axis_name} {axis_size} of {axis_size}. Count from 0."
        )
    if values.max() > axis_size:
        raise OctsegError(
            f"The table lists {axis_name} {values.max():.0f}, but its scan has {axis_size}. "
            "Pair it with the matching scan."
        )
    return values.astype(np.int64)
