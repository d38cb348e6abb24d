"""The optimized training step matches a float32 reference."""

import pytest
import torch

from octseg.testing.steps import load_trained_weights, make_inputs, make_learner
from tests.helpers import list_built_in_names


def compute_loss_and_gradient(method, optimized):
    precision = "bfloat16" if optimized else "float32"
    learner = make_learner(method, settings={"precision": precision, "backbone.dropout": 1e-9})
    stage = learner.method.stages[-1]
    learner.begin_stage(stage)
    load_trained_weights(learner)
    for network in learner.networks.values():
        if not optimized:  # one scan per pass, in torch's default memory format
            network.to(memory_format=torch.contiguous_format)
            hardware_type = type("UnbatchedHardware", (type(network.hardware),), {"pixels_per_pass": 1})
            network.hardware = hardware_type(**vars(network.hardware))
    torch.manual_seed(0)
    total_loss = sum(learner.compute_loss(learner.augment_batch(stage, make_inputs(stage))).terms.values())
    total_loss.backward()
    return total_loss.item(), torch.cat([p.grad.flatten() for p in learner.networks["student"].parameters()])


@pytest.mark.parametrize("method", list_built_in_names("methods"))
def test_optimized_step_matches_float32_within_bfloat16_tolerance(method, monkeypatch):
    # Feature noise is disabled: the two memory formats would assign the same random numbers to different pixels.
    monkeypatch.setattr(torch, "rand_like", lambda x: torch.full_like(x, 0.5))
    monkeypatch.setattr("octseg.plugins.methods.urpc.functional.dropout", lambda x, *arguments: x)
    loss, gradient = compute_loss_and_gradient(method, optimized=True)
    expected_loss, expected_gradient = compute_loss_and_gradient(method, optimized=False)
    assert loss != expected_loss
    assert loss == pytest.approx(expected_loss, rel=0.03)
    assert torch.cosine_similarity(gradient, expected_gradient, 0) > 0.97
    assert gradient.norm().item() == pytest.approx(expected_gradient.norm().item(), rel=0.1)
