"""Deterministic subsampling of sequences."""

from collections.abc import Sequence

import numpy as np


def select_evenly[T](items: Sequence[T], count: int) -> list[T]:
    """Return up to `count` of `items` at evenly spaced indices, so that the selection does not favor the best."""
    indices = np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)
    return [items[index] for index in np.unique(indices)]
