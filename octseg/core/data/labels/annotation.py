"""The common result of all annotation parsers: named regions on the pixel grid of a scan."""

from collections.abc import Mapping
from dataclasses import dataclass

from octseg.core.data.scans.pixels import Uint8Array

UNLABELED = 255


@dataclass(frozen=True)
class Annotation:
    names: tuple[str, ...]
    """Pixel value v denotes the class `names[v - 1]`. 0 is the background, and `UNLABELED` has no label."""
    bscans: Mapping[int, Uint8Array]
    """Pixel values of shape (depth, A-scan), by B-scan index. B-scans without an item are unlabeled."""
    layers: tuple[str, ...] = ()
    """The names of the classes that were derived from boundaries, top to bottom."""
    empty_is_ambiguous: bool = False
    """Whether the format stores a lesion-free B-scan and an unlabeled B-scan identically."""
