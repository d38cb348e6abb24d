"""Constants and conversions that are common to the Heidelberg formats."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg import OctsegError, Pattern, Reader, Scan

PATTERNS: dict[int, Pattern] = {1: "line", 2: "circle", 3: "volume", 4: "volume", 5: "radial"}
BOUNDARY_ORDER = (
    "ILM", "RNFL", "GCL", "IPL", "INL", "OPL", "ONL", "ELM", "IOS", "PR1", "OPT", "PR2", "RPE", "BM", "CHO",
)  # fmt: skip
"""The anatomical boundaries, from top to bottom. The angiography slab limits that devices also store are excluded."""
INVALID_THRESHOLD = 1e30
"""Missing samples and depths are stored as values near the float32 maximum."""


class SeriesReader(Reader):
    """Base class for formats whose files contain any number of series."""

    def read(self, path: Path) -> Scan:
        scans = self.read_all(path)
        if len(scans) > 1:
            raise OctsegError(f"{path} contains {len(scans)} scans; expected 1. Export each scan to a separate file.")
        return scans[0]

    @staticmethod
    def require_scans(path: Path, scans: Sequence[Scan]) -> Sequence[Scan]:
        if not scans:
            raise OctsegError(f"{path} contains no OCT scan.")
        return scans


def to_display_intensity(
    linear: NDArray[np.float32], out: NDArray[np.float32], threshold: float = INVALID_THRESHOLD
) -> None:
    """Write the fourth root of `linear` to `out`, as the device's viewer displays it.

    Invalid samples (negative, NaN, or at least `threshold`) become 0.
    """
    np.sqrt(linear, out=out)
    np.sqrt(out, out=out)
    out[~(out < threshold**0.25)] = 0


def order_boundaries(boundaries: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[np.float32]]:
    """Return `boundaries` in `BOUNDARY_ORDER`, with NaN for missing depths. Omit those without any valid depth."""
    valid_masks = {name: np.abs(boundaries[name]) < INVALID_THRESHOLD for name in BOUNDARY_ORDER if name in boundaries}
    return {
        name: np.where(is_valid, boundaries[name], np.float32("nan"))
        for name, is_valid in valid_masks.items()
        if is_valid.any()
    }
