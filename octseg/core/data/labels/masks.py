"""Read a mask as one integer code per pixel: a gray value, a packed RGB color, or the hash of a class name."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octseg.core.data.codes import COLOR_OFFSET, NAME_OFFSET, NO_LABEL, Codes, count_codes, hash_class_name, pack_rgb
from octseg.core.data.labels.annotation import UNLABELED
from octseg.core.data.labels.soft_edges import threshold_soft_edges
from octseg.core.data.scans.images import open_image
from octseg.errors import OctsegError


@dataclass(frozen=True)
class Mask:
    codes: Codes
    counts: dict[int, int]
    """The pixel count of each code."""
    smoothed: bool = False
    """Whether the file had JPEG artifacts or soft edges, and was thresholded."""
    palette: dict[int, int] = field(default_factory=dict)
    """The palette index of each code, for a palette image."""
    code_by_value: dict[int, int] = field(default_factory=dict)
    """The code that each value in `codes` represents. A value without an item represents itself."""
    names: dict[int, str] = field(default_factory=dict)
    """The class name of each code, for a mask converted from an `Annotation`."""
    in_volume: bool = False
    """Whether the source is a label volume or an `Annotation`, which cannot store colors."""

    def count_pixels(self, values: Codes) -> dict[int, int]:
        """Return the pixel count of each code in `values`, a subset of `self.codes`."""
        return _remap_counts(count_codes(values), self.code_by_value)


def annotation_to_mask(values: Codes, names: Sequence[str]) -> Mask:
    """Convert `values`, one B-scan of an `Annotation` with the classes `names`.

    3D Slicer names the value N of an imported label volume `Segment_N`, so that name gets the code N.
    """
    code_by_value = {UNLABELED: NO_LABEL}
    for value, name in enumerate(names, 1):
        match = re.fullmatch(r"Segment_([0-9]{1,5})", name)
        code_by_value[value] = int(match[1]) if match else hash_class_name(name)
    name_by_code = {
        code_by_value[value]: name for value, name in enumerate(names, 1) if code_by_value[value] >= NAME_OFFSET
    }
    counts = _remap_counts(count_codes(values), code_by_value)
    return Mask(values, counts, code_by_value=code_by_value, names=name_by_code, in_volume=True)


def volume_slice_to_mask(values: NDArray[Any], path: Path) -> Mask:
    """Convert `values`, one B-scan of the label volume at `path`. NaN pixels are unlabeled."""
    codes = values if values.dtype == np.uint8 else _to_integer_codes(np.nan_to_num(values, nan=0), path)
    if values.dtype.kind == "f":
        codes[np.isnan(values)] = NO_LABEL
    if codes.min() >= 0 and codes.max() < 256:
        codes = codes.astype(np.uint8, copy=False)
    return Mask(codes, count_codes(codes), in_volume=True)


def _remap_counts(value_counts: dict[int, int], code_by_value: dict[int, int]) -> dict[int, int]:
    code_counts = Counter[int]()
    for value, count in value_counts.items():
        code_counts[code_by_value.get(value, value)] += count
    return dict(code_counts)


def read_mask(path: Path, declared_codes: Collection[int] = ()) -> Mask:
    """Read the mask image at `path`, thresholding it if it is a binary mask with soft edges or JPEG artifacts.

    A lossless mask that contains only `declared_codes` is never thresholded. These codes also determine whether a
    palette image is read by index or by color.
    """
    image = open_image(path)
    if image.mode == "P":
        mask = _decode_palette_image(image, declared_codes)
    else:
        codes = _image_to_codes(image, path)
        mask = Mask(codes, count_codes(codes))
    is_lossy = image.format in ("JPEG", "MPO") or image.info.get("compression") == "jpeg"
    has_exact_values = mask.counts.keys() <= set(declared_codes) or len(mask.counts) < 4
    if not mask.counts.keys() - {0} or (has_exact_values and not is_lossy):
        return mask
    if (binary_codes := _binarize_codes(mask.codes, is_lossy)) is not None:
        return Mask(binary_codes, count_codes(binary_codes), smoothed=True)
    if is_lossy:
        raise OctsegError(
            f"{path} is a JPEG that is not a binary mask, so its classes cannot be recovered. Export masks as PNG."
        )
    return mask


def _decode_palette_image(image: Image.Image, declared_codes: Collection[int]) -> Mask:
    indices = np.asarray(image)
    index_counts = count_codes(indices)
    palette_image = image.resize((256, 1))  # preserves the palette and its transparency
    palette_image.frombytes(bytes(range(256)))
    color_codes = _rgba_to_codes(np.asarray(palette_image.convert("RGBA")))[0]
    palette = {int(color_codes[index]): index for index in index_counts}
    indices_declared = index_counts.keys() <= set(declared_codes) and not palette.keys() <= set(declared_codes)
    if indices_declared or len(palette) < len(index_counts):
        return Mask(indices, index_counts)
    color_counts = {code: index_counts[index] for code, index in palette.items()}
    return Mask(color_codes.take(indices), color_counts, palette=palette)


def _image_to_codes(image: Image.Image, path: Path) -> Codes:
    if image.mode in ("1", "L"):
        return np.asarray(image.convert("L"))
    if len(image.getbands()) > 1:
        rgba = np.asarray(image.convert("RGBA"))
        codes = _rgba_to_codes(rgba)
        is_black_on_transparent = not codes.any() and rgba[..., 3].min() == 0
        if is_black_on_transparent:
            return rgba[..., 3]
        background_alpha = np.where(codes == 0, rgba[..., 3], 0)
        if rgba[..., 3].min() == 0 and (find_uniform_blocks(background_alpha) & (background_alpha > 8)).any():
            raise OctsegError(
                f"{path} has black or low-opacity regions on a transparent background. Save it without transparency."
            )
        return codes
    return _to_integer_codes(np.asarray(image), path)


def _to_integer_codes(values: NDArray[Any], path: Path) -> Codes:
    in_range = -COLOR_OFFSET < float(values.min()) <= float(values.max()) < COLOR_OFFSET
    if not in_range or (values.dtype.kind == "f" and (values % 1).any()):
        raise OctsegError(f"{path} contains non-integer or out-of-range values. A mask requires one integer per class.")
    return values.astype(np.int32)


def _rgba_to_codes(rgba: NDArray[np.uint8]) -> Codes:
    """Pack each pixel of `rgba` into a code. Transparent pixels are background, regardless of their RGB values."""
    alpha = rgba[..., 3]
    return np.where(alpha > alpha.max() // 4, pack_rgb(rgba), 0)


def find_uniform_blocks(codes: Codes) -> NDArray[np.bool_]:
    """Return a mask of the top-left pixels of the 2x2 blocks of `codes` that have a single code.

    The regions of a class contain such blocks, whereas the intermediate values of a soft edge rarely do.
    """
    top_left, uniform = codes[:-1, :-1], np.zeros(codes.shape, bool)
    uniform[:-1, :-1] = (top_left == codes[1:, :-1]) & (top_left == codes[:-1, 1:]) & (top_left == codes[1:, 1:])
    return uniform


def _binarize_codes(codes: Codes, is_lossy: bool) -> Codes | None:
    """Threshold `codes` if they are one color on black with other values only at the edges. Otherwise return None."""
    uniform = find_uniform_blocks(codes)
    if not is_lossy and _has_second_foreground_class(codes, uniform):
        return None
    int32_codes = codes.astype(np.int32)
    is_color = int32_codes >= COLOR_OFFSET
    if (int32_codes[~is_color] > 255).any() or int32_codes.min() < 0:
        return None
    rgb = np.stack([np.where(is_color, int32_codes >> shift & 255, int32_codes) for shift in (16, 8, 0)], axis=-1)
    binary_mask = threshold_soft_edges(rgb, uniform, is_lossy)
    return np.where(binary_mask.foreground, pack_rgb(binary_mask.color), 0) if binary_mask else None


def _has_second_foreground_class(codes: Codes, uniform: NDArray[np.bool_]) -> bool:
    """Return whether nonzero codes other than the most frequent one fill `uniform` regions, not only edges."""
    interior_counts = [count for code, count in count_codes(codes * uniform).items() if code]
    edge_count = np.count_nonzero(codes) - sum(interior_counts)
    return bool(sum(interior_counts) - max(interior_counts, default=0) > 0.1 * edge_count)
