"""The MATLAB files of Duke University's DME and AMD data sets."""

import math
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from octseg import Acquisition, OctsegError, Reader, Scan, check_shape
from octseg.plugins.readers._errors import make_mismatch_error, suppress_read_errors, translate_read_errors
from octseg.plugins.readers._pixel_data import check_decompressed_size, decompress_chunks

BOUNDARY_VARIABLES = {
    "manualLayers1": (("ILM", "RNFL", "IPL", "INL", "OPL", "ISM", "OS", "BM"), (0, 2, 1)),
    "layerMaps": (("ILM", "RPE", "BM"), (2, 0, 1)),
}
"""Per variable, the boundary names and the axis permutation to (boundary, B-scan, A-scan)."""
FLUID_VARIABLE = "manualFluid1"
COMPRESSED_TYPE = 15
NUMERIC_CLASSES = range(6, 16)
ITEM_SIZES = {1: 1, 2: 1, 3: 2, 4: 2, 5: 4, 6: 4, 7: 4, 9: 8, 12: 8, 13: 8}
MAX_VARIABLES = 256


class _Variable(NamedTuple):
    shape: tuple[int, ...]
    size: int
    """Bytes of data, after decompression."""
    offset: int
    stored_size: int


class DukeReader(Reader):
    """Duke .mat files, with the first grader's boundaries and fluid. They contain no spacing."""

    suffixes = (".mat",)

    def read(self, path: Path) -> Scan:
        with translate_read_errors(path, "a MATLAB file"):
            arrays = _load_arrays(path)
            pixels = np.atleast_3d(arrays["images"]).transpose(2, 0, 1)
            boundaries = _extract_boundaries(path, arrays, pixels.shape)
            regions = {}
            if FLUID_VARIABLE in arrays:
                # Each fluid pocket has a separate id.
                instance_ids = _transpose_annotation(path, arrays[FLUID_VARIABLE], (2, 0, 1), pixels.shape)
                regions["fluid"] = np.minimum(instance_ids, 1, dtype=np.float32)
            acquisition = Acquisition(pattern="volume" if len(pixels) > 1 else None)
            return Scan(pixels, acquisition, boundaries=boundaries, regions=regions)

    def takes(self, path: Path) -> bool:
        with suppress_read_errors(path):
            return "images" in _read_variable_headers(path)
        return True


def _load_arrays(path: Path) -> dict[str, Any]:
    """Load the images and their annotations, after checking their sizes against the limits."""
    from scipy.io import loadmat

    variables = _read_variable_headers(path)
    if "images" not in variables:
        raise OctsegError(f"{path} has no array named 'images', which the Duke format requires.")
    height, width, bscan_count = (*variables["images"].shape, 1)[:3]
    check_shape(path, (bscan_count, height, width))
    selected = {name: variables[name] for name in ("images", FLUID_VARIABLE, *BOUNDARY_VARIABLES) if name in variables}
    compressed = [variable for variable in selected.values() if variable.stored_size < variable.size]
    declared_size = sum(variable.size for variable in compressed)
    stored_size = sum(variable.stored_size for variable in compressed)
    chunk_sizes = (len(chunk) for variable in compressed for chunk in decompress_chunks(path, variable.offset))
    check_decompressed_size(path, declared_size, stored_size, chunk_sizes)
    return loadmat(path, variable_names=list(selected))


def _extract_boundaries(path: Path, arrays: dict[str, Any], shape: tuple[int, ...]) -> dict[str, NDArray[np.float32]]:
    bscan_count, _, width = shape
    boundaries = {}
    for variable, (names, axes) in BOUNDARY_VARIABLES.items():
        if variable in arrays:
            rows = _transpose_annotation(path, arrays[variable], axes, (len(names), bscan_count, width))
            depths = zip(names, rows.astype(np.float32) - 1, strict=True)  # MATLAB indices start at 1
            boundaries = {name: depth for name, depth in depths if not np.isnan(depth).all()}
    return boundaries


def _transpose_annotation(
    path: Path, array: NDArray[Any], axes: tuple[int, ...], shape: tuple[int, ...]
) -> NDArray[Any]:
    array = np.atleast_3d(array).transpose(axes)
    if array.shape != shape:
        raise OctsegError(f"The annotations in {path} do not match the size of its images.")
    return array


def _read_variable_headers(path: Path) -> dict[str, _Variable]:
    """Return the headers of the real numeric arrays. SciPy does not validate tags, and crashes on an unknown type."""
    names: set[str] = set()
    variables, file_size = {}, path.stat().st_size
    with path.open("rb") as file:
        if file.read(128)[124:] != b"\0\1IM":
            raise OctsegError(f"{path} is damaged, or is not a MATLAB file of version 5 to 7. Save it with -v7.")
        while tag := file.read(8):
            data_type, stored_size = struct.unpack("<II", tag)
            offset = file.tell()
            if offset + stored_size > file_size or len(names) == MAX_VARIABLES:
                raise make_mismatch_error(path)
            matrix = next(decompress_chunks(path, offset)) if data_type == COMPRESSED_TYPE else tag + file.read(1024)
            name, shape, size = _parse_matrix_header(matrix)
            if name in names:
                raise make_mismatch_error(path)
            names.add(name)
            if size is not None:
                if data_type != COMPRESSED_TYPE and size > stored_size:
                    raise make_mismatch_error(path)
                variables[name] = _Variable(shape, size, offset, stored_size)
            file.seek(offset + stored_size)
    return variables


def _parse_matrix_header(matrix: bytes) -> tuple[str, tuple[int, ...], int | None]:
    """Return the name, shape and data size in bytes from the prefix `matrix`. The size is None unless real numeric."""
    elements, position = [], 8
    for _ in range(4):  # flags, dimensions, name and data
        data_type, size = struct.unpack("<II", matrix[position : position + 8].ljust(8, b"\0"))
        small_size = data_type >> 16  # nonzero in the small data element format
        start, size = (position + 4, small_size) if small_size else (position + 8, size)
        elements.append((data_type & 0xFFFF, size, matrix[start : start + min(size, 1024)]))
        position = start + 4 if small_size else start + size + -size % 8
    (_, _, flags), (_, _, dimensions), (_, _, name), (data_type, size, _) = elements
    if len(flags) != 8:
        raise ValueError("the element is not a matrix")
    if flags[0] not in NUMERIC_CLASSES or flags[1] & 8:
        return name.decode("latin-1"), (), None
    shape = struct.unpack(f"<{len(dimensions) // 4}i", dimensions)
    if size != math.prod(shape) * ITEM_SIZES[data_type]:
        raise ValueError("the data size does not match the shape")
    return name.decode("latin-1"), shape, size
