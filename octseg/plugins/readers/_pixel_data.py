"""Bounded reading of the pixel data that an untrusted header describes.

The formats' libraries allocate or decompress before they validate the declared size.
"""

import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from octseg import OctsegError
from octseg.plugins.readers._errors import make_mismatch_error, suppress_read_errors

CHUNK_BYTES = 2**20
MAX_HEADER_BYTES = 2**22
GZIP_MAGIC = b"\x1f\x8b"
MAX_PADDING_BYTES = 1024
"""Bytes that may follow the pixel data."""
SAFE_BYTES = 2**28
SAFE_RATIO = 20
MAX_DECOMPRESSED_BYTES = 550_000_000
"""Limit for data with a compression ratio above `SAFE_RATIO`. Labels exceed that ratio, and a float64 cube fits."""


class TextHeader(NamedTuple):
    """The header of a format whose data either follows the header or is in a detached file."""

    fields: dict[str, Any]
    data_path: Path
    data_offset: int
    """Byte offset of the data in `data_path`."""


def find_detached_data(path: Path, read_header: Callable[[Path], TextHeader]) -> list[Path]:
    """Return the data file that the header in `path` names, or [] if the data is attached or the header is damaged."""
    with suppress_read_errors(path):
        data_path = read_header(path).data_path
        return [] if data_path == path else [data_path]
    return []


def check_decompressed_size(path: Path, declared_size: int, compressed_size: int, chunk_sizes: Iterable[int]) -> None:
    """Reject a decompression bomb. All sizes are in bytes.

    `chunk_sizes` lazily decompresses the data, discards it and yields the size of each chunk. It is consumed only if
    `declared_size` exceeds both `SAFE_BYTES` and `SAFE_RATIO` times `compressed_size`.
    """
    if declared_size <= max(SAFE_BYTES, SAFE_RATIO * compressed_size):
        return
    if declared_size > MAX_DECOMPRESSED_BYTES:
        raise OctsegError(
            f"{path} declares {declared_size:,} bytes of data, compressed to {compressed_size:,}; "
            f"the limit at this compression ratio is {MAX_DECOMPRESSED_BYTES:,} bytes."
        )
    remaining_size = declared_size
    for chunk_size in chunk_sizes:
        remaining_size -= chunk_size
        if remaining_size <= 0:
            return
    raise make_mismatch_error(path)


def decompress_chunks(data_path: Path, offset: int) -> Iterator[bytes]:
    """Yield the decompressed chunks of the gzip or zlib stream at byte `offset` of `data_path`."""
    decompressor = zlib.decompressobj(zlib.MAX_WBITS | 32)
    with data_path.open("rb") as file:
        file.seek(offset)
        while not decompressor.eof:
            compressed = decompressor.unconsumed_tail or file.read(CHUNK_BYTES // 4)
            chunk = decompressor.decompress(compressed, CHUNK_BYTES)
            if not (compressed or chunk):
                raise EOFError
            yield chunk


def read_block(path: Path, data_path: Path, offset: int | None, size: int, is_compressed: bool) -> NDArray[np.uint8]:
    """Return `size` bytes from `offset` of `data_path`, or from its end if `offset` is None.

    `path` is the header file, which errors name.
    """
    if not data_path.is_file():
        raise OctsegError(f"The data file that {path} names is missing. Keep both files together; do not rename them.")
    offset = data_path.stat().st_size - size if offset is None else offset
    stored_size = data_path.stat().st_size - offset
    if is_compressed:
        return _decompress_block(path, data_path, offset, size, stored_size)
    if offset < 0 or not size <= stored_size <= size + MAX_PADDING_BYTES:
        raise make_mismatch_error(path)
    return np.fromfile(data_path, np.uint8, size, offset=offset)


def _decompress_block(path: Path, data_path: Path, offset: int, size: int, stored_size: int) -> NDArray[np.uint8]:
    with data_path.open("rb") as file:
        file.seek(offset)
        is_gzip = file.read(2) == GZIP_MAGIC
        file.seek(-4, os.SEEK_END)  # a gzip stream ends with its decompressed size, modulo 2**32
        if is_gzip and (int.from_bytes(file.read(), "little") - size) % 2**32 > MAX_PADDING_BYTES:
            raise make_mismatch_error(path)
    check_decompressed_size(path, size, stored_size, map(len, decompress_chunks(data_path, offset)))
    block, position = np.empty(size + MAX_PADDING_BYTES, np.uint8), 0
    for chunk in decompress_chunks(data_path, offset):
        if position + len(chunk) > len(block):
            raise make_mismatch_error(path)
        block.data[position : position + len(chunk)] = chunk
        position += len(chunk)
    if position < size:
        raise make_mismatch_error(path)
    return block[:size]
