import numpy as np
import pytest
from scipy import ndimage

from octseg.core.measurement.run_lengths import encode_runs


@pytest.mark.parametrize("foreground_fraction", [0.02, 0.08, 0.15])
def test_component_count_matches_scipy(foreground_fraction):
    labels = (np.random.default_rng(0).random((7, 12, 15)) < foreground_fraction).astype(np.uint8)
    runs = encode_runs({index: (bscan, np.asarray) for index, bscan in enumerate(labels)}, labels.shape, {})
    _, expected = ndimage.label(labels, np.ones((3, 3, 3)))
    assert runs.select_runs(runs.class_indices == 1).count_components() == expected
