"""Laterality codes, length units and scan patterns, for several formats."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg import Direction, Eye, Pattern

EYES: dict[str, Eye] = {"OD": "OD", "R": "OD", "OS": "OS", "L": "OS"}
_UNIT_NAMES = {
    1e-6: ("nm", "nanometer"),
    1e-3: ("um", "µm", "\N{GREEK SMALL LETTER MU}m", "\\u00b5m", "micron", "micrometer", "micrometre"),
    1: ("mm", "millimeter", "millimetre"),
    10: ("cm", "centimeter"),
    25.4: ("inch",),
    1000: ("m", "meter"),
}


def get_millimeters_per_unit(unit: str) -> float:
    """Return the length of one `unit` in millimeters, or 0 if it is not a length unit, such as "pixel"."""
    return next((length for length, names in _UNIT_NAMES.items() if unit.lower().removesuffix("s") in names), 0)


def infer_scan_pattern(lines: NDArray[Any]) -> tuple[Pattern | None, Direction | None, float | None]:
    """Return the pattern, the direction and the uniform distance of straight B-scans, each None if undetermined.

    `lines` has shape (B-scan, 4): x and y of the first and of the last A-scan on the fundus image, y pointing down.
    """
    starts, spans = lines[:, :2], lines[:, 2:] - lines[:, :2]
    lengths = np.hypot(*spans.T)
    if not (np.isfinite(lines).all() and lengths.all()):
        return None, None, None
    if len(lines) == 1:
        return "line", None, None
    unit_vectors = spans / lengths[:, None]
    if (unit_vectors @ unit_vectors[0]).min() < 0.99:
        return "radial", None, None
    distances = np.diff(starts @ [-unit_vectors[0, 1], unit_vectors[0, 0]])
    mean_distance = float(distances.mean())
    if not mean_distance or not np.allclose(distances, mean_distance, rtol=0.25, atol=0):
        return None, None, None
    direction: Direction = "superior-first" if mean_distance > 0 else "inferior-first"
    return "volume", direction if unit_vectors[0, 0] > 0.9 else "turned", abs(mean_distance)
