"""NRRD volumes."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg import OctsegError, Reader, Scan, affine_of, volume_scan
from octseg.plugins.readers._errors import translate_read_errors
from octseg.plugins.readers._geometry import get_millimeters_per_unit
from octseg.plugins.readers._pixel_data import MAX_HEADER_BYTES, TextHeader, find_detached_data, read_block


class NrrdReader(Reader):
    """NRRD files of one B-scan or volume, raw or gzip, with attached or detached data."""

    suffixes = (".nrrd", ".nhdr")

    def read(self, path: Path) -> Scan:
        with translate_read_errors(path, "an NRRD file"):
            header = _read_header(path)
            fields = header.fields
            sizes, axis_vectors = fields["sizes"].tolist(), fields.get("space directions")
            if axis_vectors is None:
                axis_vectors = np.diag(np.nan_to_num(fields.get("spacings", np.ones(len(sizes))), nan=1))
            if len(sizes) > 3 or np.isnan(axis_vectors).any():
                raise OctsegError(
                    f"{path} has multiple channels or layers. Save one grayscale B-scan or volume per file."
                )
            affine = affine_of(axis_vectors, fields.get("space origin", ()), fields.get("space", "LPS"))
            unit_names = fields.get("space units") or fields.get("units") or ["mm"] * 3
            units = [get_millimeters_per_unit(unit.strip('"') or "mm") for unit in unit_names]
            spacing = np.linalg.norm(axis_vectors, axis=1).round(12).tolist()
            return volume_scan(path, sizes, lambda: _read_voxels(path, header), affine, spacing, units)

    def companions(self, path: Path) -> Sequence[Path]:
        return find_detached_data(path, _read_header)


def _read_header(path: Path) -> TextHeader:
    import nrrd

    with path.open("rb") as file:
        lines = io.BytesIO(file.read(MAX_HEADER_BYTES // 4))
    # Given bytes, pynrrd drops non-ASCII characters, such as the µ of a unit or accents in the data file's name.
    fields = nrrd.read_header(line.decode("utf-8", "replace") for line in iter(lines.readline, b""))
    data_file = fields.get("data file", fields.get("datafile"))
    return TextHeader(fields, path.parent / data_file, 0) if data_file else TextHeader(fields, path, lines.tell())


def _read_voxels(path: Path, header: TextHeader) -> NDArray[Any]:
    from nrrd.reader import _determine_datatype

    fields, data_path, data_offset = header
    if fields["encoding"] not in ("raw", "gzip", "gz") or fields.get("line skip", fields.get("lineskip")):
        raise OctsegError(f"{path} uses an unsupported encoding or line skip. Save it with raw or gzip encoding.")
    dtype = _determine_datatype(fields)
    size = math.prod(fields["sizes"].tolist()) * dtype.itemsize
    skip_bytes = fields.get("byte skip", fields.get("byteskip", 0))  # -1 means that the data is at the end of the file
    if fields["encoding"] == "raw":
        offset = data_offset + skip_bytes if skip_bytes >= 0 else None
        return read_block(path, data_path, offset, size, is_compressed=False).view(dtype)
    return read_block(path, data_path, data_offset, size + max(skip_bytes, 0), is_compressed=True)[-size:].view(dtype)
