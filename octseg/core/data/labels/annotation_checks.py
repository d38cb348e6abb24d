"""Validation that applies to all annotation formats."""

from collections.abc import Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.codes import MAX_CLASSES
from octseg.errors import OctsegError

type Shape = tuple[int, ...]
"""The size of a scan along (B-scan, depth, A-scan)."""
MAX_COORDINATE = 1_000_000


def check_class_count(class_names: Sized) -> None:
    """Raise if `class_names`, which exclude the background, exceed the class limit."""
    if len(class_names) >= MAX_CLASSES:
        raise OctsegError(f"The annotation exceeds the limit of {MAX_CLASSES} classes, including the background.")


def check_coordinates(coordinates: NDArray[Any]) -> None:
    if not (np.abs(coordinates) <= MAX_COORDINATE).all():
        raise OctsegError(f"A coordinate is not a number within {MAX_COORDINATE:,} pixels of the scan.")


def check_size(annotation_shape: Shape, scan_shape: Shape) -> None:
    """Raise if `annotation_shape`, as declared in a file, differs from `scan_shape`. Both cover the same axes."""
    if tuple(annotation_shape) != tuple(scan_shape):
        annotation_size, scan_size = (
            "x".join(str(int(length)) for length in shape) for shape in (annotation_shape, scan_shape)
        )
        raise OctsegError(
            f"The file is for a scan of {annotation_size} pixels, but its scan has {scan_size}. "
            "Pair it with the matching scan."
        )


def check_single_bscan(scan_shape: Shape) -> None:
    if scan_shape[0] != 1:
        raise OctsegError(
            f"The file labels one image, but its scan has {scan_shape[0]} B-scans. "
            "Export each B-scan as a separate image."
        )
