"""Heidelberg's raw export."""

import mmap
import struct
from pathlib import Path
from typing import Any

import numpy as np

from octseg import Acquisition, Reader, Scan, check_shape
from octseg.plugins.readers._errors import make_mismatch_error, suppress_read_errors, translate_read_errors
from octseg.plugins.readers._geometry import EYES, infer_scan_pattern
from octseg.plugins.readers._heidelberg import PATTERNS, order_boundaries, to_display_intensity

HEADER_BYTES = 2048
SIZE_FIELDS = struct.Struct("<12x3I24x2I")
"""The counts of A-scans, B-scans and rows, and the width and height of the fundus image."""
PATIENT_ID_FIELD = slice(140, 161)
PERSONAL_DATA_FIELDS = (slice(88, 96), slice(104, HEADER_BYTES))


class HeidelbergVolReader(Reader):
    """Heidelberg Spectralis .vol files: volume, line, circle and radial scans, with the device's boundaries."""

    suffixes = (".vol",)

    def read(self, path: Path) -> Scan:
        with translate_read_errors(path, "a Heidelberg .vol file", extra="heidelberg"):
            from eyepy.io.he.vol_reader import SEG_MAPPING

            vol = _parse_file(path)
            pixels = np.empty((vol.n_bscans, vol.size_y, vol.size_x), np.float32)
            slot_count = max(SEG_MAPPING.values()) + 1
            depths = np.full((slot_count, vol.n_bscans, vol.size_x), np.nan, np.float32)
            for index, bscan in enumerate(vol.bscans):
                to_display_intensity(bscan.data, pixels[index])
                depths[: bscan.num_seg, index] = bscan.layer_segmentations[:slot_count]
            lines = np.array([(bscan.start_x, bscan.start_y, bscan.end_x, bscan.end_y) for bscan in vol.bscans])
            pattern, direction, _ = infer_scan_pattern(lines)
            acquisition = Acquisition.from_header(
                (vol.distance if vol.n_bscans > 1 else None, vol.scale_y, vol.scale_x),
                EYES.get(vol.scan_position),
                PATTERNS.get(vol.scan_pattern, pattern),
                direction,
            )
            boundaries = order_boundaries({name: depths[slot] for name, slot in SEG_MAPPING.items()})
            return Scan(pixels, acquisition, boundaries=boundaries)

    def patient(self, path: Path) -> str | None:
        with suppress_read_errors(path), path.open("rb") as file:
            patient_id = file.read(HEADER_BYTES)[PATIENT_ID_FIELD].partition(b"\0")[0].decode("latin-1").strip()
            return None if patient_id in ("", "unknown") else patient_id  # eyepy writes an empty id as "unknown"
        return None


def _parse_file(path: Path) -> Any:
    from eyepy.io.he.vol_reader import vol_format

    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as buffer:
        width, bscan_count, height, fundus_width, fundus_height = SIZE_FIELDS.unpack_from(buffer)
        check_shape(path, (bscan_count, height, width))
        bscans_offset = HEADER_BYTES + fundus_width * fundus_height
        bscan_header_size = int.from_bytes(buffer[bscans_offset + 12 : bscans_offset + 16], "little")
        if bscans_offset + bscan_count * (bscan_header_size + 4 * height * width) > len(buffer):
            raise make_mismatch_error(path)
        for field in PERSONAL_DATA_FIELDS:  # eyepy fails on non-ASCII text and invalid dates in these
            buffer[field] = bytes(field.stop - field.start)
        return vol_format.parse_stream(buffer)
