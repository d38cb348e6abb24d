"""Heidelberg's E2E files, parsed with eyepy's record layouts.

eyepy's directory traversal is not used: it can loop forever, and it drops damaged series.
"""

import mmap
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg import Acquisition, Scan, check_shape
from octseg.plugins.readers._errors import make_mismatch_error, suppress_read_errors, translate_read_errors
from octseg.plugins.readers._geometry import EYES
from octseg.plugins.readers._heidelberg import PATTERNS, SeriesReader, to_display_intensity

PATIENT_RECORD, EYE_RECORD, BSCAN_HEADER_RECORD, IMAGE_RECORD = 9, 11, 10004, 2**30
OCT_IMAGE_TYPE = (0x02200201).to_bytes(4, "little")
MAIN_HEADER_BYTES, DIRECTORY_HEADER_BYTES, RECORD_HEADER_BYTES = 36, 52, 60
ENTRY_DTYPE = np.dtype(
    {
        "names": ["position", "start", "size", "patient", "study", "series", "slice", "type"],
        "formats": ["<u4", "<u4", "<u4", "<i4", "<i4", "<i4", "<i4", "<u4"],
        "offsets": [0, 4, 8, 16, 20, 24, 28, 36],
        "itemsize": 44,
    }
)
MAX_DIRECTORIES = 4096
MAX_ENTRIES = 2**19
IMAGE_HEADER = struct.Struct("<8x3I")
"""The counts of samples, rows and A-scans."""
INVALID_THRESHOLD = 1.99

type Records = dict[int, dict[int, slice]]
"""The byte ranges of the records of one series, by record type and slice number."""


class HeidelbergE2eReader(SeriesReader):
    """Heidelberg E2E files, with every OCT series in them. They contain only the row spacing."""

    suffixes = (".e2e",)
    version = 2

    def read_all(self, path: Path) -> Sequence[Scan]:
        with translate_read_errors(path, "a Heidelberg E2E file", extra="heidelberg"), _map_file(path) as file:
            scans = [
                _read_scan(path, file, records) for records in _index_series(path, file) if records[BSCAN_HEADER_RECORD]
            ]
        return self.require_scans(path, scans)

    def patient(self, path: Path) -> str | None:
        with suppress_read_errors(path), _map_file(path) as file:
            from eyepy.io.he.e2e_format import type9_format

            byte_ranges = (
                byte_range for records in _index_series(path, file) for byte_range in records[PATIENT_RECORD].values()
            )
            patient_ids = (type9_format.parse(file[byte_range]).patient_id.strip() for byte_range in byte_ranges)
            return next(patient_ids, "") or None
        return None


@contextmanager
def _map_file(path: Path) -> Iterator[mmap.mmap]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as memory_map:
        yield memory_map


def _index_series(path: Path, file: mmap.mmap) -> list[Records]:
    series: dict[tuple[int, ...], Records] = defaultdict(lambda: defaultdict(dict))
    for table in _read_directories(path, file):
        for _, start, size, *key, slice_number, record_type in table[table["start"] > table["position"]].tolist():
            start += RECORD_HEADER_BYTES
            if start + size > len(file):
                raise make_mismatch_error(path)
            if record_type in (PATIENT_RECORD, EYE_RECORD, BSCAN_HEADER_RECORD) or (
                record_type == IMAGE_RECORD and file[start + 4 : start + 8] == OCT_IMAGE_TYPE
            ):
                series[tuple(key)][record_type].setdefault(slice_number, slice(start, start + size))
    image_ranges = (byte_range for records in series.values() for byte_range in records[IMAGE_RECORD].values())
    if sum(byte_range.stop - byte_range.start for byte_range in image_ranges) > len(file):
        raise make_mismatch_error(path)
    return [series[key] for key in sorted(series)]


def _read_directories(path: Path, file: mmap.mmap) -> Iterator[NDArray[Any]]:
    """Yield each directory as an array of `ENTRY_DTYPE`. The directories are a linked list, from last to first."""
    from eyepy.io.he.e2e_format import header_format

    directory_offset = header_format.parse(file[MAIN_HEADER_BYTES : MAIN_HEADER_BYTES + DIRECTORY_HEADER_BYTES]).current
    directory_count = entry_count = 0
    while directory_offset:
        entries_offset = directory_offset + DIRECTORY_HEADER_BYTES
        if entries_offset > len(file):
            raise make_mismatch_error(path)
        header = header_format.parse(file[directory_offset:entries_offset])
        directory_count += 1
        entry_count += header.num_entries
        if directory_count > MAX_DIRECTORIES or entry_count > MAX_ENTRIES:
            raise make_mismatch_error(path)
        entries_end = entries_offset + ENTRY_DTYPE.itemsize * header.num_entries
        yield np.frombuffer(file[entries_offset:entries_end], ENTRY_DTYPE, header.num_entries)
        directory_offset = header.prev


def _decode_linear_intensity(record: bytes) -> NDArray[np.float32]:
    """Return the (depth, A-scan) linear intensities of the image `record`.

    Samples are unsigned floats with 6 exponent bits and 10 fraction bits. eyepy reverses the fraction's bit order.
    """
    sample_count, height, width = IMAGE_HEADER.unpack_from(record)
    codes = np.frombuffer(record, "<u2", sample_count, IMAGE_HEADER.size)[: height * width].reshape(height, width)
    # A float32 has 13 more fraction bits, and its exponent's bias is 127 instead of 63.
    return ((codes.astype(np.uint32) << 13) + ((127 - 63) << 23)).view(np.float32)


def _read_scan(path: Path, file: mmap.mmap, records: Records) -> Scan:
    from eyepy.io.he.e2e_format import type10004_format

    first_header = file[records[BSCAN_HEADER_RECORD][min(records[BSCAN_HEADER_RECORD])]]
    header: Any = type10004_format.parse(first_header.ljust(256, b"\0"))  # shorter in older versions
    byte_ranges = [byte_range for _, byte_range in sorted(records[IMAGE_RECORD].items())]
    if len(byte_ranges) < len(records[BSCAN_HEADER_RECORD]):
        raise make_mismatch_error(path)
    _, height, width = IMAGE_HEADER.unpack_from(file, byte_ranges[0].start)
    shape = len(byte_ranges), height, width
    check_shape(path, shape)
    pixels = np.empty(shape, np.float32)
    for bscan, byte_range in zip(pixels, byte_ranges, strict=True):
        linear = _decode_linear_intensity(file[byte_range])
        if linear.shape != bscan.shape:
            raise make_mismatch_error(path)
        to_display_intensity(linear, bscan, INVALID_THRESHOLD)
    eye = next((EYES.get(chr(file[byte_range][14])) for byte_range in records[EYE_RECORD].values()), None)
    return Scan(pixels, Acquisition.from_header((None, header.scale_y, None), eye, PATTERNS.get(header.scan_pattern)))
