"""Zeiss Cirrus raw exports: bytes without a header. oct-converter's reader swaps their axes and misreads the eye."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from octseg import Acquisition, OctsegError, Reader, Scan, check_shape
from octseg.plugins.readers._errors import translate_read_errors
from octseg.plugins.readers._geometry import EYES

ROW_COUNT = 1024
STANDARD_CUBE_SIZES = ((512, 128), (200, 200))
"""The A-scan and B-scan counts of the standard protocols."""
FILE_NAME_PATTERN = re.compile(
    r"(?:(?P<patient>.+?)_)?(?:Macular_|Optic_Disc_|[^_]*)Cube[ _](?P<width>\d+)x(?P<count>\d+)"
)


class ZeissReader(Reader):
    """Zeiss Cirrus .img cubes. The size and the eye come from the file name; the file has no spacing."""

    suffixes = (".img",)

    def read(self, path: Path) -> Scan:
        with translate_read_errors(path, "a Zeiss .img cube"):
            shape = _infer_shape(path)
            if shape is None:
                raise OctsegError(
                    f"{path} is truncated, or is not a Zeiss cube: "
                    "its size matches neither the dimensions in its name, nor 512x128, nor 200x200."
                )
            check_shape(path, shape)
            eyes = set(path.stem.split("_")) & {"OD", "OS"}
            eye = EYES[eyes.pop()] if len(eyes) == 1 else None
            acquisition = Acquisition(eye=eye, eye_origin="file name" if eye else None, pattern="volume")
            return Scan(np.fromfile(path, np.uint8).reshape(shape)[:, ::-1, ::-1], acquisition)

    def takes(self, path: Path) -> bool:
        """Return False for Analyze data files, and for the line and noise files that are exported with a cube."""
        with suppress(OSError):
            has_cube_name = path.stem.lower().endswith(("cube_z", "cube_raw"))
            return has_cube_name or (_infer_shape(path) is not None and not path.with_suffix(".hdr").exists())
        return True

    def patient(self, path: Path) -> str | None:
        match = FILE_NAME_PATTERN.match(path.name)
        return match["patient"] if match else None


def _infer_shape(path: Path) -> tuple[int, int, int] | None:
    match, file_size = FILE_NAME_PATTERN.match(path.name), path.stat().st_size
    sizes = [(int(match["width"]), int(match["count"]))] if match else STANDARD_CUBE_SIZES
    return next(((count, ROW_COUNT, width) for width, count in sizes if count * ROW_COUNT * width == file_size), None)
