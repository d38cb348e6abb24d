"""Open and find 2-D image files."""

import json
import os
from collections.abc import Collection
from pathlib import Path

import numpy as np
from natsort import natsorted, ns
from PIL import Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngInfo

from octseg.core.data.scans.limits import MAX_PIXELS
from octseg.core.data.scans.scan import Acquisition
from octseg.errors import OctsegError, first_line

METADATA_KEY = "octseg"
SYSTEM_DIRECTORIES = ("__MACOSX", "lost+found", "$RECYCLE.BIN", "System Volume Information")
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp")
TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (*PICTURE_SUFFIXES, *TIFF_SUFFIXES)


def open_image(path: Path) -> Image.Image:
    """Decode the PNG, JPEG, BMP or TIFF image at `path`. Raise `OctsegError` with the cause if that fails."""
    try:
        return _decode_image(path)
    except OctsegError:
        raise
    except UnidentifiedImageError as error:
        raise OctsegError(f"{path} is damaged, or is not a PNG, JPEG, BMP or TIFF image.") from error
    except Exception as error:  # decoders raise many exception types on corrupt files
        raise OctsegError(f"Cannot read {path}: {getattr(error, 'strerror', None) or first_line(error)}.") from error


def build_png_metadata(acquisition: Acquisition, **extra_fields: object) -> PngInfo:
    """Return the `pnginfo` argument of `Image.save` that stores `acquisition` (spacing, eye) and `extra_fields`."""
    png_info = PngInfo()
    png_info.add_text(METADATA_KEY, acquisition.to_metadata(**extra_fields))
    return png_info


def png_acquisition(image: Image.Image) -> Acquisition:
    """Return the acquisition that octseg stored in `image`, or an empty one if it has none or was resized since."""
    metadata = image.info.get(METADATA_KEY, "")
    acquisition = Acquisition.from_metadata(metadata)
    if acquisition is None:
        return Acquisition()
    size = list(image.size)
    return acquisition if json.loads(metadata).get("size", size) == size else Acquisition()


def find_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the non-hidden files under `directory` in natural order (2 before 10). Symlinks are followed once."""
    paths, visited = [], set()
    for parent, subdirectories, files in os.walk(directory, onerror=_raise_walk_error, followlinks=True):
        visited.add(os.path.realpath(parent))
        subdirectories[:] = sorted(
            name
            for name in subdirectories
            if not is_hidden_directory(name) and os.path.realpath(Path(parent, name)) not in visited
        )
        paths += [Path(parent, name) for name in files if name[0] != "." and name.lower().endswith(tuple(suffixes))]
    return natsorted(sorted(paths), key=str, alg=ns.PATH)


def is_hidden_directory(name: str) -> bool:
    return name.startswith((".", *SYSTEM_DIRECTORIES))


def _raise_walk_error(error: OSError) -> None:
    raise OctsegError(f"Cannot read the directory {error.filename}: {error.strerror}.") from error


def _decode_image(path: Path) -> Image.Image:
    try:
        image = Image.open(path, formats=["PNG", "JPEG", "BMP", "TIFF"])
    except UnidentifiedImageError:
        if path.suffix.lower() not in TIFF_SUFFIXES:
            raise
        return _decode_high_bit_depth_tiff(path)
    with image:
        is_tiff = image.format == "TIFF"
        _validate_dimensions(path, image.height, image.width, getattr(image, "n_frames", 1) if is_tiff else 1)
        is_16_bit_color = len(image.getbands()) > 1 and ";16" in str(image.tile)  # Pillow keeps only the high byte
        if is_16_bit_color and is_tiff:
            return _decode_high_bit_depth_tiff(path)
        image.load()
        if is_16_bit_color and np.asarray(image.convert("RGB")).max() < 128:
            raise OctsegError(f"{path} is 16-bit color, of which only 8 bits can be read. Save it as grayscale.")
        return image


def _decode_high_bit_depth_tiff(path: Path) -> Image.Image:
    """Decode with tifffile, because Pillow has no mode for 16-bit color or for NumPy's default 64-bit samples."""
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        page = tiff.pages.first
        _validate_dimensions(path, page.imagelength, page.imagewidth, len(tiff.pages))
        planes = np.moveaxis(page.asarray(), page.axes.index("S"), 0)[:3] if "S" in page.axes else page.asarray()[None]
        if len(planes) > 1 and (planes != planes[0]).any():
            raise OctsegError(f"{path} has differing channels of {page.dtype}. Save it as grayscale, or with 8 bits.")
        return Image.fromarray(planes[0].astype(np.float32))


def _validate_dimensions(path: Path, height: int, width: int, page_count: int) -> None:
    if height * width > MAX_PIXELS:
        raise OctsegError(f"{path} declares {height}x{width} pixels; the limit is {MAX_PIXELS:,}.")
    if page_count > 1:
        raise OctsegError(f"{path} is a stack of {page_count} images. Save each B-scan as a separate file.")
