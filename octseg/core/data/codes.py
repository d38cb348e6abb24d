"""Integer codes for mask values: a gray value, a packed RGB color, or the hash of a class name."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octseg.core.data.file_names import fold_name

MAX_CLASSES = 64
COLOR_OFFSET = 1 << 30
NAME_OFFSET = 1 << 32
NO_LABEL = -COLOR_OFFSET
"""The code of pixels that the label file itself marks as unlabeled."""

type MaskValue = int | str
"""A mask value in user notation: an integer, a color such as "#ff0000", or a label name from an annotation tool."""
type Codes = NDArray[Any]


def to_code(value: MaskValue) -> int:
    if isinstance(value, int):
        return value
    if not value.startswith("#"):
        return hash_class_name(value)
    return int(pack_rgb(np.frombuffer(bytes.fromhex(value[1:]), np.uint8)))


def hash_class_name(name: str) -> int:
    """Return the case-insensitive code of `name`. Unlike `to_code`, this never parses a leading `#` as a color."""
    return NAME_OFFSET + zlib.crc32(fold_name(name).strip().encode(errors="replace"))


def to_value(code: int) -> MaskValue:
    return f"#{code - COLOR_OFFSET:06x}" if code >= COLOR_OFFSET else code


def to_rgb(code: int) -> tuple[int, ...]:
    return tuple((code - COLOR_OFFSET).to_bytes(3)) if code >= COLOR_OFFSET else (code & 255,) * 3


def pack_rgb(rgb: NDArray[np.uint8]) -> Codes:
    """Convert (..., 3) colors to codes. Gray maps to its intensity, so gray and RGB copies of a mask are equal."""
    red, green, blue = (rgb[..., channel].astype(np.int32) for channel in range(3))
    return np.where((red == green) & (green == blue), red, COLOR_OFFSET | red << 16 | green << 8 | blue)


def count_codes(codes: Codes) -> dict[int, int]:
    if codes.dtype == np.uint8 and codes.size:
        return {code: count for code, count in enumerate(Image.fromarray(codes.reshape(1, -1)).histogram()) if count}
    values, counts = np.unique(codes, return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))
