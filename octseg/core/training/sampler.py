"""Sample batches as a pure function of the seed and the batch index, so that resuming needs no sampler state."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.dataset import Dataset


def compute_sampling_weights(class_pixels: NDArray[np.int64], balance: float) -> NDArray[np.float64]:
    """Return each labeled scan's sampling probability, given (scans, classes) pixel counts.

    A fraction `balance` of the samples selects a foreground class and then a scan that contains it. The rest are
    uniform over the scans.
    """
    has_class = class_pixels[:, 1:] > 0
    has_class = has_class[:, has_class.any(0)]
    return balance * (has_class / has_class.sum(0)).mean(1) + (1 - balance) / len(has_class)


def sample_batch(
    dataset: Dataset,
    labeled_count: int,
    unlabeled_count: int,
    seed: int,
    batch_index: int,
    sampling_weights: NDArray[np.float64] | None = None,
) -> tuple[list[int], list[int]]:
    """Return batch `batch_index` as indices into `dataset.labeled` and `dataset.unlabeled_pool`.

    Each rank uses a different `batch_index` in each step.
    """
    if sampling_weights is None:
        labeled_indices = _sample_from_epochs(len(dataset.labeled_indices), labeled_count, (seed, 2), batch_index)
    else:
        rng = np.random.default_rng([seed, 2, batch_index])
        labeled_indices = _sample_by_weight(sampling_weights, labeled_count, rng)
    return labeled_indices, _sample_from_epochs(len(dataset.unlabeled_pool), unlabeled_count, (seed, 3), batch_index)


def _sample_by_weight(weights: NDArray[np.float64], batch_size: int, rng: np.random.Generator) -> list[int]:
    """Return `batch_size` indices by systematic sampling, in proportion to `weights`.

    An index repeats within a batch only if its weight exceeds 1 / `batch_size`.
    """
    order = rng.permutation(len(weights))
    quantiles = (rng.random() + np.arange(batch_size)) / batch_size
    return rng.permutation(order[np.searchsorted(np.cumsum(weights[order])[:-1], quantiles, "right")]).tolist()


def _sample_from_epochs(population_size: int, batch_size: int, seed: tuple[int, ...], batch_index: int) -> list[int]:
    """Return batch `batch_index` of an infinite sequence of shuffled epochs over range(`population_size`)."""
    positions = range(batch_index * batch_size, (batch_index + 1) * batch_size)
    epoch_offsets = (divmod(position, population_size) for position in positions)
    return [int(_get_permutation(population_size, (*seed, epoch))[offset]) for epoch, offset in epoch_offsets]


@lru_cache(maxsize=64)
def _get_permutation(population_size: int, seed: tuple[int, ...]) -> NDArray[np.int64]:
    return np.random.default_rng(seed).permutation(population_size)
