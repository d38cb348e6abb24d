from types import SimpleNamespace

import numpy as np
import pytest

from octseg.core.training.sampler import _sample_from_epochs, compute_sampling_weights, sample_batch


def test_balanced_sampling_frequencies_match_weights():
    class_pixels = np.array([[9, 5, 0, 0]] * 7 + [[9, 5, 1, 0]] + [[9, 0, 0, 0]] * 2)
    weights = compute_sampling_weights(class_pixels, 0.5)
    assert weights == pytest.approx([0.05 + 0.25 / 8] * 7 + [0.05 + 0.25 / 8 + 0.25] + [0.05] * 2)
    dataset = SimpleNamespace(labeled=range(10), unlabeled_pool=range(3))
    batches = np.array([sample_batch(dataset, 3, 1, 0, batch_index, weights)[0] for batch_index in range(3000)])
    assert np.bincount(batches.ravel()) / batches.size == pytest.approx(weights, abs=0.01)
    assert all(len(set(batch)) == 3 for batch in batches.tolist())


def test_each_epoch_samples_every_scan_once():
    indices = [index for batch_index in range(10) for index in _sample_from_epochs(15, 3, (0,), batch_index)]
    assert sorted(indices[:15]) == sorted(indices[15:]) == list(range(15))
    assert indices[:15] != indices[15:]
