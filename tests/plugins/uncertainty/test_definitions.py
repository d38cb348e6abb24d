import numpy as np
import pytest
import torch
from scipy import stats

from octseg import Source, Target
from octseg.configs.settings import ComponentSettings
from octseg.core.method.estimator import build_estimator
from octseg.testing.steps import make_learner
from tests.helpers import list_built_in_names

DEFINITIONS = {
    "variance": (lambda samples, q: samples.var(0).sum(1), 2 / 3),
    "entropy": (lambda samples, q: stats.entropy(samples.mean(0), axis=1), np.log(3)),
    "confidence": (lambda samples, q: 1 - q.max(1), 2 / 3),
    "none": (lambda samples, q: np.zeros_like(q[:, 0]), 1),
}
"""Per estimator, a reference function of the Monte Carlo samples and the probabilities, and the bound for 3 classes."""


@pytest.mark.parametrize("name", sorted(set(list_built_in_names("uncertainty")) - {"shared-trunk"}))
def test_estimator_matches_definition(name):
    target = Target(Source(torch.rand(2, 1, 32, 32), pass_noise=2), make_learner("supervised").networks["student"])
    uncertainty = build_estimator(ComponentSettings(name=name)).uncertainty(target)
    compute_expected, expected_bound = DEFINITIONS[name]
    expected = compute_expected(target.samples().double().numpy(), target.probabilities.double().numpy())
    np.testing.assert_allclose(uncertainty.value, expected, rtol=1e-3)
    assert uncertainty.bound == pytest.approx(expected_bound)
