"""NumPy arrays."""

import math
import zipfile
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from octseg import OctsegError, Reader, Scan, volume_scan
from octseg.plugins.readers._errors import make_mismatch_error, translate_read_errors
from octseg.plugins.readers._pixel_data import CHUNK_BYTES, check_decompressed_size


class NumpyReader(Reader):
    """NumPy files of one array: a B-scan, or a volume as (B-scan, depth, A-scan)."""

    suffixes = (".npy", ".npz")

    def read(self, path: Path) -> Scan:
        with translate_read_errors(path, "a NumPy file"):
            if path.suffix.lower() == ".npy":
                with path.open("rb") as file:
                    return _read_scan(path, file, path.stat().st_size)
            with zipfile.ZipFile(path) as archive:
                if len(members := archive.infolist()) != 1:
                    raise OctsegError(f"{path} contains {len(members)} arrays. Save one array per file.")
                if members[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("compress_type is neither ZIP_STORED nor ZIP_DEFLATED")
                with archive.open(members[0]) as member:
                    size = members[0].file_size
                    chunk_sizes = map(len, iter(lambda: member.read(CHUNK_BYTES), b""))
                    check_decompressed_size(path, size, path.stat().st_size, chunk_sizes)
                    member.seek(0)
                    return _read_scan(path, member, size)


def _read_scan(path: Path, file: IO[bytes], size: int) -> Scan:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise OctsegError(f"{path} contains pickled objects, which octseg never loads. Save a numeric array.")
    if file.tell() + math.prod(shape) * dtype.itemsize != size:
        raise make_mismatch_error(path)
    if len(shape) == 3 and shape[2] in (3, 4) and shape[0] > 2 * shape[2]:
        raise OctsegError(f"{path} has the shape of a color image. Save it as grayscale, with the B-scan axis first.")
    if len(shape) == 3 and shape[2] == 1:
        shape = shape[:2]
    file.seek(0)
    return volume_scan(path, shape[::-1], lambda: npy.read_array(file, allow_pickle=False))
