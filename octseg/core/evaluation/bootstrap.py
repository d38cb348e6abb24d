"""Percentile bootstrap over patients."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg.core.evaluation.metrics import FloatArray, divide_or_nan

RESAMPLE_COUNT = 2000
type Interval = tuple[float, float] | None


class Bootstrap:
    """Fixed resamples of the groups in `group_keys` (one key per scan), so all statistics computed here are paired."""

    def __init__(self, group_keys: Iterable[object]) -> None:
        self._group_keys = list(group_keys)
        self._index_by_key = {key: index for index, key in enumerate(dict.fromkeys(self._group_keys))}
        self.group_count = group_count = len(self._index_by_key)
        resample_weights = np.random.default_rng(0).multinomial(
            group_count, np.full(group_count, 1 / group_count), RESAMPLE_COUNT if group_count > 1 else 0
        )
        self._weights = np.vstack([np.ones(group_count), resample_weights])

    def resample_sums(self, values: NDArray[Any], group_keys: Sequence[object] | None = None) -> FloatArray:
        """Sum `values` of shape (scan, ...) over the scans, to shape (1 + resamples, ...).

        Row 0 is the sum over the original sample. `group_keys` defaults to the keys passed to the constructor.
        """
        group_sums = np.zeros((self.group_count, *values.shape[1:]))
        np.add.at(group_sums, [self._index_by_key[key] for key in group_keys or self._group_keys], values)
        return np.tensordot(self._weights, group_sums, 1)

    def resample_means(self, values: FloatArray) -> FloatArray:
        """Average `values` over the scans, ignoring NaN. The shapes are those of `resample_sums`."""
        return divide_or_nan(self.resample_sums(np.nan_to_num(values)), self.resample_sums(~np.isnan(values)))


def nan_to_none(value: Any) -> float | None:
    return None if math.isnan(value) else float(value)


def compute_interval(resampled: FloatArray) -> Interval:
    """Return the 95% percentile interval of `resampled`, ignoring NaN, or None if no value is defined."""
    defined = resampled[~np.isnan(resampled)]
    return (float(np.percentile(defined, 2.5)), float(np.percentile(defined, 97.5))) if len(defined) else None
