"""Map the axes of a volume file to (B-scan, depth, A-scan), and align a label volume with its scan."""

import math
from collections.abc import Callable, Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from octseg.core.data.scans.limits import check_shape, filter_plausible_spacing
from octseg.core.data.scans.scan import Acquisition, Grid, Scan
from octseg.errors import OctsegError

type Axes = tuple[int, int, int]
DEFAULT_AXES: Axes = (2, 1, 0)
REVERSED_AXES: Axes = (0, 1, 2)
SPACING_TOLERANCE = 1.25
"""Spacings within this factor of each other do not distinguish their axes."""
RAS_SIGNS_BY_SPACE = {
    **dict.fromkeys(("ras", "right-anterior-superior"), (1, 1, 1)),
    **dict.fromkeys(("las", "left-anterior-superior"), (-1, 1, 1)),
    **dict.fromkeys(("lps", "left-posterior-superior"), (-1, -1, 1)),
}
"""The per-axis signs that convert each coordinate space to RAS."""


def affine_of(steps: ArrayLike, origin: ArrayLike = (), space: str = "LPS") -> NDArray[np.float64]:
    """Return the (4, 4) affine of a `Grid`.

    `steps` has one row for each of the two or three index axes, and `origin` is the position of the first voxel.
    `space` is their coordinate space, named as in NRRD. Any but RAS and LAS is treated as LPS, as in ITK and DICOM.
    """
    affine, columns, translation = np.eye(4), np.asarray(steps).T, np.asarray(origin)
    affine[: columns.shape[0], : columns.shape[1]] = columns
    affine[: len(translation), 3] = translation
    affine[:3] *= np.reshape(RAS_SIGNS_BY_SPACE.get(space.lower(), RAS_SIGNS_BY_SPACE["lps"]), (3, 1))
    return affine


def infer_axes(sizes: Sequence[int], spacing: Sequence[float | None]) -> Axes:
    """Infer the (B-scan, depth, A-scan) axes from `sizes` and `spacing` (mm) along (i, j, k).

    Depth has the finest spacing and B-scans have the coarsest. Without a spacing, assume that a scan does not have far
    more B-scans than A-scans.
    """
    axes_by_size = REVERSED_AXES if sizes[2] >= 1.5 * sizes[0] else DEFAULT_AXES
    steps = [step or math.inf for step in spacing]
    for bscan, depth, ascan in (axes_by_size, *permutations(DEFAULT_AXES)):
        _, row_spacing, ascan_spacing = filter_plausible_spacing([None, steps[depth], steps[ascan]])
        if row_spacing and ascan_spacing and min(sizes[depth], sizes[ascan]) > 1:
            is_coarsest = sizes[bscan] == 1 or max(row_spacing, ascan_spacing) <= SPACING_TOLERANCE * steps[bscan]
            if row_spacing <= SPACING_TOLERANCE * ascan_spacing and is_coarsest:
                return bscan, depth, ascan
    return axes_by_size


def volume_scan(
    path: Path,
    sizes: Sequence[int],
    load: Callable[[], NDArray[Any]],
    affine: NDArray[Any] | None = None,
    spacing: Sequence[float] = (),
    units: Sequence[float] = (1, 1, 1),
    axes: Axes | None = None,
) -> Scan:
    """Build the `Scan` of a volume file. `load` returns the voxels, i fastest, and is called after `sizes` is checked.

    `sizes` and `spacing` are along (i, j) or (i, j, k), and `units` gives the millimeters per unit of `spacing`.
    `affine` is as in `Grid`. Pass `axes` if the format defines them; otherwise they are inferred.
    """
    if len(sizes) not in (2, 3):
        raise OctsegError(f"{path} has {len(sizes)} axes. Save one grayscale B-scan or volume per file.")
    sizes = [*map(int, sizes), 1][:3]
    steps = [
        abs(step) * unit if math.isfinite(step) and abs(step) != 1 else None
        for step, unit in zip([*spacing, 1, 1, 1], [*units, 1][:3], strict=False)
    ]
    if len(set(steps)) == 1 and None in filter_plausible_spacing(steps):
        steps = [None] * 3
    bscan, depth, ascan = axes = axes or infer_axes(sizes, steps)
    check_shape(path, (sizes[bscan], sizes[depth], sizes[ascan]))
    voxels = load().reshape(sizes[::-1]).T
    if voxels.dtype.kind not in "biuf":
        raise OctsegError(f"{path} has an unsupported voxel type. Save it as grayscale integers or floats.")
    voxels = voxels.astype(np.uint8 if voxels.dtype == bool else voxels.dtype.newbyteorder("="), copy=False)
    if affine is None or not np.isfinite(affine).all() or not np.linalg.det(affine):
        affine = affine_of(np.diag([step or 1 for step in steps]))
    acquisition = Acquisition.from_header([steps[bscan] if sizes[bscan] > 1 else None, steps[depth], steps[ascan]])
    return Scan(voxels.transpose(axes), acquisition, Grid(affine.astype(np.float64), axes))


def get_grid(scan: Scan) -> Grid:
    """Return `scan.grid`, or else the grid that ITK would derive from the spacing, with 1 mm for unknown values."""
    return scan.grid or Grid(affine_of(np.diag([step or 1 for step in reversed(scan.acquisition.spacing)])))


def to_file_order(pixels: NDArray[Any], grid: Grid) -> NDArray[Any]:
    """Return a view of the (B-scan, depth, A-scan) `pixels` that is indexed by (i, j, k)."""
    return np.moveaxis(pixels, (0, 1, 2), grid.axes)


def align_to_scan(mask: Scan, scan: Scan) -> NDArray[Any]:
    """Return `mask.pixels` in the (B-scan, depth, A-scan) frame of `scan`. Raise `ValueError` on a shape mismatch."""
    candidates = _list_candidate_alignments(mask, scan)
    for pixels in candidates:
        if pixels.shape == scan.pixels.shape:
            return pixels
    actual, expected = ("{} B-scans of {}x{} pixels".format(*pixels.shape) for pixels in (candidates[0], scan.pixels))
    raise ValueError(f"it has {actual}, and its scan has {expected}")


def is_signed_permutation(matrix: NDArray[Any]) -> bool:
    """Return whether the integer-valued (3, 3) `matrix` only permutes and flips axes."""
    return np.array_equal(matrix @ matrix.T, np.eye(3))


def permute_and_flip(voxels: NDArray[Any], signed_permutation: NDArray[Any]) -> NDArray[Any]:
    """Return a view of `voxels` with the (3, 3) `signed_permutation` applied to its indices."""
    flipped_axes = np.flatnonzero(signed_permutation.sum(axis=1) < 0)
    return np.flip(voxels.transpose(np.abs(signed_permutation).argmax(axis=1)), tuple(flipped_axes.tolist()))


def _list_candidate_alignments(mask: Scan, scan: Scan) -> list[NDArray[Any]]:
    """Return the pixels of `mask` in each orientation that may match `scan`, the most likely first."""
    if not mask.grid:
        return [mask.pixels]
    grid, voxels = get_grid(scan), to_file_order(mask.pixels, mask.grid)
    if (reoriented := _reorient_voxels(voxels, mask.grid, grid)) is not None:
        return [reoriented.transpose(grid.axes)]
    aligned_by_index = voxels.transpose(grid.axes)
    return [aligned_by_index, mask.pixels] if scan.grid else [mask.pixels, aligned_by_index]


def _reorient_voxels(voxels: NDArray[Any], source: Grid, target: Grid) -> NDArray[Any] | None:
    """Return `voxels` in the index order of `target`, if flips or permutations map `source` exactly onto it.

    A placeholder affine in a different convention from the scan's covers a different bounding box, and gives None.
    """
    mapping = np.linalg.solve(target.affine, source.affine)[:3]
    signed_permutation = np.rint(mapping[:, :3])
    if (
        not np.allclose(mapping[:, :3], signed_permutation, atol=0.01)
        or not is_signed_permutation(signed_permutation)
        or np.array_equal(signed_permutation, np.eye(3))
    ):
        return None
    reoriented = permute_and_flip(voxels, signed_permutation)
    first_voxel = np.where(signed_permutation.sum(axis=1) < 0, np.subtract(reoriented.shape, 1), 0)
    return reoriented if np.allclose(mapping[:, 3], first_voxel, atol=0.5) else None
