"""Pixel preprocessing, shared by training and prediction."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

type Uint8Array = NDArray[np.uint8]


def to_uint8(bscan: NDArray[Any]) -> Uint8Array:
    """Min-max normalize `bscan` to 0-255, so that its 8-bit, 16-bit and float versions produce the same bytes."""
    if bscan.dtype == np.uint8:
        low, high = bscan.min(), bscan.max()
        if (low, high) == (0, 255):
            return bscan
        return _rescale_intensities(np.arange(256.0), float(low), float(high)).take(bscan)
    values = bscan.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    return _rescale_intensities(np.nan_to_num(values, nan=low, posinf=high, neginf=low), float(low), float(high))


def _rescale_intensities(values: NDArray[np.float64], low: float, high: float) -> Uint8Array:
    # Adding 0.501 instead of 0.5 keeps float32 rounding errors from changing how exact ties round.
    return np.clip((values - low) * (255 / (high - low or 1)) + 0.501, 0, 255).astype(np.uint8)


def resize_scan(bscan: Uint8Array, size: tuple[int, int]) -> Uint8Array:
    """Resize `bscan` to the (height, width) `size`, horizontally and then vertically.

    In a single call, the order of the two passes depends on the Pillow version, and the order affects rounding.
    """
    intermediate = Image.fromarray(bscan).resize((size[1], len(bscan)), Image.Resampling.BILINEAR)
    return np.asarray(intermediate.resize(size[::-1], Image.Resampling.BILINEAR))


def resize_labels(labels: Uint8Array, size: tuple[int, int]) -> Uint8Array:
    return np.asarray(Image.fromarray(labels).resize(size[::-1], Image.Resampling.NEAREST))


def hash_pixels(pixels: Uint8Array) -> str:
    """Return a content hash of `pixels`, which is independent of the file name and of the lossless file format."""
    hasher = hashlib.sha256(str(pixels.shape).encode())
    hasher.update(np.ascontiguousarray(pixels).data)
    return hasher.hexdigest()[:24]
