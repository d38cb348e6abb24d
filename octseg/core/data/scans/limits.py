"""Size limits for scan files, and the plausible ranges of pixel spacing."""

from collections.abc import Sequence
from pathlib import Path

from octseg.errors import OctsegError

MAX_PIXELS = 8192 * 8192
"""The maximum pixel count of one B-scan."""
MAX_BSCANS = 4096
MAX_VOXELS = 2**31
SPACING_RANGES = ((0.0003, 2), (0.0003, 0.05), (0.0003, 0.2))
"""The (minimum, maximum) millimeters between B-scans, rows and A-scans."""


def check_shape(path: Path, shape: tuple[int, int, int]) -> None:
    """Raise `OctsegError` if the (B-scan, depth, A-scan) `shape` exceeds the limits. Call it before reading pixels."""
    bscan_count, height, width = int(shape[0]), int(shape[1]), int(shape[2])  # NumPy integers would overflow
    pixel_count = height * width
    if (
        min(bscan_count, height, width) < 1
        or bscan_count > MAX_BSCANS
        or pixel_count > MAX_PIXELS
        or bscan_count * pixel_count > MAX_VOXELS
    ):
        raise OctsegError(
            f"{path} declares {bscan_count} B-scans of {height}x{width} pixels; "
            f"the limit is {MAX_BSCANS:,} B-scans of {MAX_PIXELS:,} pixels, and {MAX_VOXELS:,} pixels in total."
        )


def filter_plausible_spacing(spacing: Sequence[float | None]) -> tuple[float | None, float | None, float | None]:
    """Return the (B-scan, row, A-scan) `spacing` in mm, with None for values outside `SPACING_RANGES`, such as 0."""
    bscan_spacing, row_spacing, ascan_spacing = (
        float(step) if step is not None and low <= step <= high else None
        for step, (low, high) in zip(spacing, SPACING_RANGES, strict=True)
    )
    return bscan_spacing, row_spacing, ascan_spacing
