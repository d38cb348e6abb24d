"""TIFF files."""

import math
import zlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageSequence

from octseg import (
    MAX_BSCANS,
    TIFF_SUFFIXES,
    Acquisition,
    Grid,
    OctsegError,
    Reader,
    Scan,
    affine_of,
    check_shape,
    open_image,
)
from octseg.plugins.readers._errors import make_mismatch_error, translate_read_errors
from octseg.plugins.readers._geometry import get_millimeters_per_unit
from octseg.plugins.readers._images import to_grayscale
from octseg.plugins.readers._pixel_data import check_decompressed_size

MM_PER_INCH = get_millimeters_per_unit("inch")
RESOLUTION_UNITS = {2: MM_PER_INCH, 3: get_millimeters_per_unit("cm")}
MAX_PRINT_DPI = 2400
"""With square pixels, a resolution up to this is a print setting, not a calibration."""
COMPRESSION_NONE, COMPRESSION_DEFLATE = 1, (8, 32946)
PHOTOMETRIC_MINISBLACK = 1
PILLOW_DTYPES = ("bool", "uint8", "uint16", "int16", "int32", "float32")


class TiffReader(Reader):
    """TIFF files of one B-scan or a stack of them, with ImageJ's calibration."""

    suffixes = TIFF_SUFFIXES

    def read(self, path: Path) -> Scan:
        with translate_read_errors(path, "a TIFF file"):
            import tifffile

            with tifffile.TiffFile(path) as tiff:
                first_page, imagej = tiff.pages.first, tiff.imagej_metadata or {}
                shape = max(_count_pages(tiff), imagej.get("images", 1)), first_page.imagelength, first_page.imagewidth
                check_shape(path, shape)
                acquisition, grid = _parse_geometry(first_page, imagej, shape[0])
                if shape[0] == 1:
                    return Scan(_read_single_page(path, first_page)[None], acquisition)
                if sum(imagej.get(axis, 1) > 1 for axis in ("channels", "slices", "frames")) > 1:
                    raise OctsegError(
                        f"{path} has multiple channels or time points. Save one grayscale volume per file."
                    )
                return Scan(_read_stack(path, tiff, shape), acquisition, grid)


def _read_single_page(path: Path, page: Any) -> NDArray[Any]:
    """Return the pixels as Pillow decodes them. Uncompressed 8-bit grayscale is read without reopening the file."""
    is_upright = page.tags.valueof("Orientation", 1) == 1
    is_grayscale = page.ndim == 2 and page.photometric == PHOTOMETRIC_MINISBLACK
    if page.is_final and page.dtype == np.uint8 and is_grayscale and is_upright:
        return page.asarray()
    return to_grayscale(open_image(path))


def _count_pages(tiff: Any) -> int:
    """Return the page count, capped at `MAX_BSCANS` + 1."""
    try:
        tiff.pages[MAX_BSCANS]
    except IndexError:
        return len(tiff.pages)
    return MAX_BSCANS + 1


def _read_stack(path: Path, tiff: Any, shape: tuple[int, int, int]) -> NDArray[Any]:
    first_page, last_page, file = tiff.pages.first, tiff.pages[-1], tiff.filehandle
    size, data_offset = shape[0] * first_page.nbytes, first_page.dataoffsets[0]
    is_raw = (
        first_page.samplesperpixel == 1
        and first_page.compression == COMPRESSION_NONE
        and first_page.bitspersample % 8 == 0
    )
    file.seek(tiff.pages.next_page_offset)
    if any(file.read(tiff.tiff.offsetsize)):  # tifffile silently stops at a truncated page
        raise make_mismatch_error(path)
    if is_raw and size > file.size:
        raise make_mismatch_error(path)
    is_contiguous = (
        last_page.hash == first_page.hash and last_page.dataoffsets[0] == data_offset + size - first_page.nbytes
    )
    # ImageJ may list only the first page of a contiguous stack.
    if is_raw and first_page.is_contiguous and (is_contiguous or len(tiff.pages) == 1):
        file.seek(data_offset)
        return file.read_array(first_page.dtype.newbyteorder(tiff.byteorder), math.prod(shape)).reshape(shape)
    return _read_pages(path, tiff, shape, is_raw)


def _read_pages(path: Path, tiff: Any, shape: tuple[int, int, int], is_raw: bool) -> NDArray[Any]:
    """Read a stack one page at a time. `is_raw` means uncompressed grayscale pages with whole bytes per sample."""
    first_page, pages, file = tiff.pages.first, list(tiff.pages), tiff.filehandle
    if len({(page.shape, page.dtype, page.compression) for page in pages}) > 1:
        raise OctsegError(f"The pages of {path} differ in size or type. Save only the B-scans of one volume in it.")
    end_offsets = (
        offset + byte_count
        for page in pages
        for offset, byte_count in zip(page.dataoffsets, page.databytecounts, strict=True)
    )
    if len(pages) != shape[0] or max(end_offsets) > file.size:
        raise make_mismatch_error(path)

    def decode_bscans() -> Iterator[NDArray[Any]]:
        if is_raw:
            yield from (page.asarray() for page in pages)
        elif (
            first_page.compression in COMPRESSION_DEFLATE
            and first_page.samplesperpixel == 1
            and first_page.dtype.name not in PILLOW_DTYPES
        ):
            yield from (_decompress_page(path, file, page) for page in pages)
        else:
            with Image.open(path, formats=["TIFF"]) as image:
                for frame in islice(ImageSequence.Iterator(image), len(pages)):
                    yield np.asarray(frame) if frame.mode == "P" else to_grayscale(frame)

    check_decompressed_size(path, shape[0] * first_page.nbytes, file.size, (first_page.nbytes for _ in decode_bscans()))
    bscans = decode_bscans()
    bscan = next(bscans)
    stack = np.empty(shape, bscan.dtype.newbyteorder("="))
    stack[0] = bscan
    for index, bscan in zip(range(1, len(stack)), bscans, strict=True):
        stack[index] = bscan
    return stack


def _decompress_page(path: Path, file: Any, page: Any) -> NDArray[Any]:
    """Decode a `page` whose dtype Pillow lacks. tifffile has no size limit, so each strip's size is checked first."""
    size = math.prod(page.chunks) * page.dtype.itemsize
    for offset, stored_size in zip(page.dataoffsets, page.databytecounts, strict=True):
        file.seek(offset)
        if len(zlib.decompressobj().decompress(file.read(stored_size), size + 1)) > size:
            raise make_mismatch_error(path)
    return page.asarray(maxworkers=1)


def _parse_geometry(page: Any, imagej: dict[str, Any], bscan_count: int) -> tuple[Acquisition, Grid]:
    """Return the acquisition and the grid from the resolution tags.

    The pixel width `x` and height `y` are in ImageJ's unit if the file has one, and otherwise in ResolutionUnit.
    """
    ratios = [page.tags.valueof(name, (0, 1)) for name in ("XResolution", "YResolution")]
    x, y = (length / pixels if pixels else 0 for pixels, length in ratios)
    unit_mm = RESOLUTION_UNITS.get(page.tags.valueof("ResolutionUnit"), 0)
    grid = Grid(affine_of(np.diag([x * unit_mm, y * unit_mm] if x and y and unit_mm else [1, 1])))
    if "unit" in imagej:
        spacing = _parse_imagej_spacing(imagej, x, y, bscan_count)
    elif _is_print_resolution(x * unit_mm, y * unit_mm):
        spacing = [0, 0, 0]
    else:
        spacing = [0, y * unit_mm, x * unit_mm]
    return Acquisition.from_header([round(step, 9) for step in spacing]), grid


def _parse_imagej_spacing(imagej: dict[str, Any], x: float, y: float, bscan_count: int) -> list[float]:
    """Return the (B-scan, row, A-scan) spacing in millimeters, with 0 for uncalibrated axes, where ImageJ writes 1."""
    if imagej["unit"] == "inch" and _is_print_resolution(x * MM_PER_INCH, y * MM_PER_INCH):
        return [0, 0, 0]
    steps = {"zunit": imagej.get("spacing", 0) if bscan_count > 1 else 0, "yunit": y, "unit": x}
    return [
        step * get_millimeters_per_unit(imagej.get(key, imagej["unit"])) if step != 1 else 0
        for key, step in steps.items()
    ]


def _is_print_resolution(width: float, height: float) -> bool:
    """Return whether a pixel of `width` x `height` millimeters is square and within `MAX_PRINT_DPI`."""
    return math.isclose(width, height) and width * (MAX_PRINT_DPI + 1) > MM_PER_INCH
