"""NIfTI volumes."""

import gzip
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg import Reader, Scan, affine_of, nifti_note, volume_scan
from octseg.plugins.readers._errors import make_mismatch_error, translate_read_errors
from octseg.plugins.readers._geometry import get_millimeters_per_unit
from octseg.plugins.readers._pixel_data import GZIP_MAGIC, MAX_HEADER_BYTES, read_block

SCANNER_XFORM_CODE = 1


class NiftiReader(Reader):
    """NIfTI-1 and NIfTI-2 files of one B-scan or volume."""

    suffixes = (".nii", ".nii.gz")

    def read(self, path: Path) -> Scan:
        with translate_read_errors(path, "a NIfTI file"):
            with path.open("rb") as file:
                is_compressed = file.peek(2).startswith(GZIP_MAGIC)
                header, comment = _read_header(path, gzip.GzipFile(fileobj=file) if is_compressed else file)
            sizes, dtype, offset = list(header.get_data_shape()), header.get_data_dtype(), header.get_data_offset()
            while sizes[3:] and sizes[-1] == 1:
                sizes.pop()

            def load_voxels() -> NDArray[Any]:
                block = read_block(path, path, 0, offset + math.prod(sizes) * dtype.itemsize, is_compressed)
                voxels, (slope, intercept) = block[offset:].view(dtype), header.get_slope_inter()
                return voxels if slope is None or (slope, intercept) == (1, 0) else voxels * slope + intercept

            unit_mm = get_millimeters_per_unit(header.get_xyzt_units()[0]) or 1
            # `str` gives the shortest decimal representation of each float32.
            spacing = [float(str(step)) for step in header["pixdim"][1 : len(sizes) + 1]]
            affine = _compute_affine(header, spacing[:3], unit_mm)
            acquisition, axes = nifti_note(comment, sizes, affine) or (None, None)
            scan = volume_scan(path, sizes, load_voxels, affine, spacing, [unit_mm] * 3, axes)
            return replace(scan, acquisition=acquisition or scan.acquisition)


def _read_header(path: Path, file: Any) -> tuple[Any, bytes]:
    """Return the header and the content of its first extension."""
    from nibabel import Nifti1Header, Nifti2Header

    prefix = file.read(Nifti2Header.sizeof_hdr)
    header_class = Nifti1Header if Nifti1Header.may_contain_header(prefix) else Nifti2Header
    header: Any = header_class(prefix[: header_class.sizeof_hdr], check=False)
    offset = header.get_data_offset()
    if header["magic"] != header_class.single_magic:
        raise ValueError("the magic number is not that of a single-file NIfTI")
    if not header_class.single_vox_offset <= offset <= MAX_HEADER_BYTES:
        raise make_mismatch_error(path)
    extensions = (prefix + file.read(max(offset - len(prefix), 0)))[header_class.single_vox_offset : offset]
    return header, extensions[8:].partition(b"\0")[0]


def _compute_affine(header: Any, spacing: list[float], unit_mm: float) -> NDArray[np.float64]:
    """Return the affine in millimeters, as ITK computes it.

    The spacing is always `pixdim`. A qform takes precedence, unless the sform is orthogonal and in scanner coordinates.
    """
    spacing_mm = np.array([abs(step) or 1 for step in [*spacing, 1, 1][:3]]) * unit_mm
    sform, qform = header["sform_code"], header["qform_code"]
    if not (sform or qform):
        return affine_of(np.diag(spacing_mm))
    matrix = header.get_sform()
    columns = matrix[:3, :3] / np.linalg.norm(matrix[:3, :3], axis=0)
    if qform and not (sform == SCANNER_XFORM_CODE and np.allclose(columns.T @ columns, np.eye(3), atol=1e-3)):
        unscaled_header = header.copy()
        unscaled_header["pixdim"][:4] = -1 if header["pixdim"][0] < 0 else 1, 1, 1, 1
        matrix = unscaled_header.get_qform()
        columns = matrix[:3, :3]
    return affine_of((columns * spacing_mm).T, matrix[:3, 3] * unit_mm, "RAS")
