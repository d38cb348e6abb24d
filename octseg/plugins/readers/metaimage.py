"""MetaImage volumes, such as RETOUCH's."""

import io
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg import OctsegError, Reader, Scan, affine_of, volume_scan
from octseg.plugins.readers._errors import make_mismatch_error, translate_read_errors
from octseg.plugins.readers._pixel_data import TextHeader, find_detached_data, read_block

MAX_HEADER_BYTES = 2**16
SCALAR_FIELDS = ("NDims", "CompressedDataSize", "HeaderSize")
VECTOR_FIELDS = ("DimSize", "ElementSpacing", "ElementSize", "Offset", "Origin", "Position", "CenterOfRotation")
MATRIX_FIELDS = ("TransformMatrix", "Rotation", "Orientation")
ELEMENT_TYPE_PATTERN = re.compile(r"MET_(U?(CHAR|SHORT|INT|LONG|LONG_LONG)|FLOAT|DOUBLE)")


class MetaImageReader(Reader):
    """MetaImage files of one B-scan or volume, with attached or detached data."""

    suffixes = (".mhd", ".mha")

    def read(self, path: Path) -> Scan:
        with translate_read_errors(path, "a MetaImage file", extra="metaimage"):
            import SimpleITK

            header = _read_header(path)
            _validate_fields(path, header.fields)
            itk_reader = SimpleITK.ImageFileReader()
            itk_reader.SetImageIO("MetaImageIO")
            itk_reader.SetFileName(str(path))
            itk_reader.ReadImageInformation()
            sizes, spacing = itk_reader.GetSize(), itk_reader.GetSpacing()
            dtype = SimpleITK.GetArrayFromImage(SimpleITK.Image([1, 1], itk_reader.GetPixelID())).dtype
            axis_vectors = (np.reshape(itk_reader.GetDirection(), (len(sizes), -1)) * spacing).T
            affine = affine_of(axis_vectors, itk_reader.GetOrigin())
            return volume_scan(
                path, sizes, lambda: _read_voxels(path, header, math.prod(sizes), dtype), affine, spacing
            )

    def companions(self, path: Path) -> Sequence[Path]:
        return find_detached_data(path, _read_header)


def _read_header(path: Path) -> TextHeader:
    with path.open("rb") as file:
        lines = io.BytesIO(file.read(MAX_HEADER_BYTES))
    fields: dict[str, str] = {}
    while "ElementDataFile" not in fields:
        line = lines.readline()
        if not line.isspace():
            key, value = map(str.strip, line.decode("utf-8", "replace").split("=", 1))
            if not (key and (key + value).expandtabs().isprintable()):
                raise ValueError("the header line is not a printable `key = value` pair")
            fields[key] = value
    data_file = fields["ElementDataFile"]
    if data_file.upper() == "LOCAL":
        return TextHeader(fields, path, lines.tell())
    return TextHeader(fields, path.parent / data_file, 0)


def _read_voxels(path: Path, header: TextHeader, voxel_count: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Read the voxels without ITK, which pads a truncated compressed stream with uninitialized memory."""
    fields, data_path, data_offset = header
    is_big_endian = _is_true(fields, "BinaryDataByteOrderMSB") or _is_true(fields, "ElementByteOrderMSB")
    skip_bytes = int(fields.get("HeaderSize", 0))  # -1 means that the data is at the end of the file
    is_compressed = _is_true(fields, "CompressedData")
    if is_compressed and data_path.is_file() and int(fields.get("CompressedDataSize", 0)) > data_path.stat().st_size:
        raise make_mismatch_error(path)
    offset = None if skip_bytes < 0 else skip_bytes or data_offset
    block = read_block(path, data_path, offset, voxel_count * dtype.itemsize, is_compressed)
    return block.view(dtype.newbyteorder(">" if is_big_endian else "<"))


def _validate_fields(path: Path, fields: dict[str, str]) -> None:
    """Reject invalid header `fields` before ITK reads them, because ITK prints its parse errors."""
    ndim = int(fields["NDims"])
    if ndim not in (2, 3) or int(fields.get("ElementNumberOfChannels", 1)) != 1:
        raise OctsegError(f"{path} has multiple channels or time points. Save one grayscale B-scan or volume per file.")
    if "BinaryData" in fields and not _is_true(fields, "BinaryData"):
        raise OctsegError(f"{path} stores its pixels as text. Save it as binary.")
    lengths = (
        dict.fromkeys(SCALAR_FIELDS, 1) | dict.fromkeys(VECTOR_FIELDS, ndim) | dict.fromkeys(MATRIX_FIELDS, ndim**2)
    )
    numbers = {key: np.array(fields[key].split(), float) for key in lengths if key in fields}
    are_numbers_valid = all(
        len(values) == lengths[key] and np.isfinite(values).all() for key, values in numbers.items()
    )
    keys = list(fields)
    # ITK derives the lengths of vectors and matrices from NDims, so they must follow it.
    is_ordered = numbers.keys() - SCALAR_FIELDS <= set(keys[keys.index("NDims") :])
    are_sizes_valid = re.fullmatch(r"[\d\s]+", fields["DimSize"]) and re.fullmatch(r"\d", fields["NDims"])
    if not (
        are_numbers_valid and are_sizes_valid and is_ordered and ELEMENT_TYPE_PATTERN.fullmatch(fields["ElementType"])
    ):
        raise ValueError("fields are missing or malformed")


def _is_true(fields: dict[str, str], key: str) -> bool:
    return fields.get(key, "").lower() in ("true", "1")
