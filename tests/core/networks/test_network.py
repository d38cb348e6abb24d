import copy

import numpy as np
import pytest
import torch

from octseg import Source, Target, ema
from octseg.testing.steps import make_learner


def test_ema_matches_equation_for_parameters_and_buffers():
    current = torch.nn.BatchNorm1d(3)
    average, expected = copy.deepcopy(current), 0.0
    for step, value in enumerate(np.random.default_rng(0).normal(size=30)):
        current.weight.data.fill_(value)
        current.running_mean.fill_(value)
        current.num_batches_tracked.fill_(step)
        ema(average, current, 0.9, torch.tensor(float(step)))
        decay = min(1 - 1 / (step + 1), 0.9)
        expected = decay * expected + (1 - decay) * value
    assert [average.weight[0].item(), average.running_mean[0].item()] == pytest.approx([expected] * 2, abs=1e-6)
    assert average.num_batches_tracked == 29


def test_target_caches_samples_and_preserves_network_state():
    network = make_learner("supervised").networks["student"].train()
    initial_state = copy.deepcopy(network.state_dict())
    target = Target(Source(torch.rand(2, 1, 32, 32), passes=3), network)
    assert target.samples() is target.samples(3, 0.0)
    assert target.samples().shape == (3, 2, 3, 32, 32)
    assert not target.probabilities.requires_grad
    assert all(module.training for module in network.modules())
    torch.testing.assert_close(network.state_dict(), initial_state)
