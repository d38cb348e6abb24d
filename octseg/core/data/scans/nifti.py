"""Write NIfTI volumes that are aligned with their source scan, and read the metadata stored in them."""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.scans.grids import Axes, get_grid, to_file_order
from octseg.core.data.scans.scan import Acquisition, Scan
from octseg.core.runtime.storage import write_atomically


def write_volume(path: Path, pixels: NDArray[Any], scan: Scan, **extra_fields: object) -> None:
    """Write the (B-scan, depth, A-scan) integer `pixels` as .nii.gz on the grid of `scan`.

    `scan.acquisition` and `extra_fields` are stored in a comment extension of the header.
    """
    import nibabel

    if pixels.dtype == bool or pixels.dtype.itemsize == 8:  # viewers support neither dtype
        pixels = pixels.astype(np.result_type(np.min_scalar_type(pixels.min()), np.min_scalar_type(pixels.max())))
    grid = get_grid(scan)
    image = nibabel.Nifti1Image(to_file_order(pixels, grid), grid.affine)
    image.set_qform(grid.affine, "scanner")
    image.set_sform(grid.affine, "scanner")
    image.header.set_xyzt_units("mm")
    metadata = scan.acquisition.to_metadata(
        axes=grid.axes, sizes=image.shape, affine=grid.affine.tolist(), **extra_fields
    )
    image.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", metadata.encode()))
    with (
        write_atomically(path, durable=False) as partial_path,
        partial_path.open("wb") as file,
        gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as gzip_stream,
    ):
        image.to_stream(gzip_stream)


def nifti_note(comment: bytes, sizes: Sequence[int], affine: NDArray[Any]) -> tuple[Acquisition, Axes] | None:
    """Return the acquisition and axes that `write_volume` stored in `comment`.

    Return None for any other comment, or if `sizes` or `affine` show that the voxels were reoriented or resampled.
    """
    acquisition = Acquisition.from_metadata(comment)
    if acquisition is None:
        return None
    metadata = json.loads(comment)
    if metadata["sizes"] != list(sizes) or not np.allclose(metadata["affine"], affine, rtol=1e-4, atol=1e-6):
        return None
    bscan, depth, ascan = metadata["axes"]
    return acquisition, (bscan, depth, ascan)
