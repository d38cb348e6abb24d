"""Topcon's files, a list of named chunks. oct-converter's reader fails with the current NumPy."""

import io
import math
import struct
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octseg import Acquisition, Eye, OctsegError, Pattern, Reader, Scan, check_shape
from octseg.plugins.readers._errors import make_mismatch_error, suppress_read_errors, translate_read_errors
from octseg.plugins.readers._images import to_grayscale
from octseg.plugins.readers._pixel_data import check_decompressed_size

MAX_CHUNKS = 4096
PATTERNS: dict[int, Pattern] = {0: "line", 1: "circle", 2: "volume", 3: "radial"}
EYES: dict[bytes, Eye] = {b"\0": "OD", b"\1": "OS"}
JPEG_HEADER = struct.Struct("<B8x3I4x")
RAW_HEADER = struct.Struct("<B2I4xI5x")
"""Both headers contain the scan mode and the counts of A-scans, rows and B-scans."""
EXTENT_FORMATS = {b"@PARAM_SCAN_04": struct.Struct("<12x3d"), b"@PARAM_SCAN_02": struct.Struct("<21x3d")}
"""Millimeters along and across the B-scans, and micrometers between rows."""

type Chunks = dict[bytes, tuple[int, int]]
"""The byte offset and size of each chunk, by name."""


class TopconReader(Reader):
    """Topcon .fda and .fds files."""

    suffixes = (".fda", ".fds")

    def read(self, path: Path) -> Scan:
        with translate_read_errors(path, "a Topcon file"), path.open("rb") as file:
            chunks = _index_chunks(path, file)
            mode, pixels = _read_pixels(path, file, chunks)
            return Scan(pixels, _read_acquisition(file, chunks, PATTERNS.get(mode), pixels.shape))

    def patient(self, path: Path) -> str | None:
        with suppress_read_errors(path), path.open("rb") as file:
            id_field = _read_chunk_prefix(file, _index_chunks(path, file), 32, b"@PATIENT_INFO_02")
            return id_field.partition(b"\0")[0].decode("latin-1").strip() or None
        return None


def _index_chunks(path: Path, file: IO[bytes]) -> Chunks:
    if not file.read(15).startswith(b"FOCT"):
        raise ValueError("the file does not start with FOCT")
    chunks: Chunks = {}
    for _ in range(MAX_CHUNKS):
        name_length = file.read(1)
        if not name_length:
            break
        if name_length == b"\0":
            return chunks
        name, size = file.read(name_length[0]), int.from_bytes(file.read(4), "little")
        chunks.setdefault(name, (file.tell(), size))
        file.seek(size, 1)
    raise make_mismatch_error(path)


def _read_chunk_prefix(file: IO[bytes], chunks: Chunks, byte_count: int, *names: bytes) -> bytes:
    """Return up to `byte_count` bytes of the first chunk in `names` that the file contains."""
    offset, size = next((chunks[name] for name in names if name in chunks), (0, 0))
    file.seek(offset)
    return file.read(min(byte_count, size))


def _read_acquisition(file: IO[bytes], chunks: Chunks, pattern: Pattern | None, shape: tuple[int, ...]) -> Acquisition:
    bscan_count, _, width = shape
    along_mm, across_mm, row_spacing_um = _read_extents(file, chunks)
    distance = across_mm / bscan_count if pattern == "volume" and bscan_count > 1 else None
    length_mm = along_mm * math.pi if pattern == "circle" else along_mm
    eye = EYES.get(_read_chunk_prefix(file, chunks, 1, b"@CAPTURE_INFO_02", b"@CAPTURE_INFO"))
    return Acquisition.from_header((distance, row_spacing_um / 1000, length_mm / width), eye, pattern)


def _read_extents(file: IO[bytes], chunks: Chunks) -> tuple[float, ...]:
    for name, extent_format in EXTENT_FORMATS.items():
        if name in chunks:
            return extent_format.unpack(_read_chunk_prefix(file, chunks, extent_format.size, name))
    return 0, 0, 0


def _read_pixels(path: Path, file: IO[bytes], chunks: Chunks) -> tuple[int, NDArray[Any]]:
    """Return the scan mode and the (B-scan, depth, A-scan) pixels."""
    name = next((name for name in (b"@IMG_JPEG", b"@IMG_SCAN_03", b"@IMG_MOT_COMP_03") if name in chunks), None)
    if name is None:
        raise OctsegError(f"{path} contains no OCT scan.")
    header = JPEG_HEADER if name == b"@IMG_JPEG" else RAW_HEADER
    mode, width, height, bscan_count = header.unpack(_read_chunk_prefix(file, chunks, header.size, name))
    shape = bscan_count, height, width
    check_shape(path, shape)
    stored_size = chunks[name][1] - header.size
    if header is JPEG_HEADER:
        return mode, _read_jpeg_frames(path, file, shape, stored_size)
    if 2 * math.prod(shape) > stored_size:
        raise make_mismatch_error(path)
    return mode, np.fromfile(file, "<u2", math.prod(shape)).reshape(shape)


def _read_jpeg_frames(path: Path, file: IO[bytes], shape: tuple[int, int, int], stored_size: int) -> NDArray[Any]:
    """Decode the length-prefixed frames in the next `stored_size` bytes of `file`."""
    bscan_count, height, width = shape
    frames, remaining_size = [], stored_size
    for _ in range(bscan_count):
        size = int.from_bytes(file.read(4), "little")
        remaining_size -= 4 + size
        if remaining_size < 0:
            raise make_mismatch_error(path)
        frames.append(file.read(size))

    def decode_frame(frame: bytes) -> NDArray[Any]:
        image = Image.open(io.BytesIO(frame), formats=["JPEG2000", "JPEG"])
        if image.size != (width, height):
            raise make_mismatch_error(path)
        return to_grayscale(image)

    check_decompressed_size(path, math.prod(shape), stored_size, (decode_frame(frame).size for frame in frames))
    return np.stack([decode_frame(frame) for frame in frames])
