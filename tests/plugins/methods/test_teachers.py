import copy

import pytest
import torch

import octseg
from octseg.core.training.optimizer import Optimizer
from octseg.testing import record_step
from octseg.testing.steps import make_inputs, make_learner
from tests.helpers import list_built_in_names

SEMI_SUPERVISED_METHODS = [method for method in list_built_in_names("methods") if method != "supervised"]


@pytest.mark.parametrize("method", ["tcus", "uamt", "usls", "plain-sls"])
def test_monte_carlo_samples_are_distinct(method):
    samples = record_step(method).targets["teacher"].samples()
    assert torch.pdist(samples.flatten(1)).min() > 0.1


@pytest.mark.parametrize("method", SEMI_SUPERVISED_METHODS)
def test_teacher_is_ema_of_student_or_frozen(method):
    learner = make_learner(method)
    stage = learner.method.stages[-1]
    learner.begin_stage(stage)
    optimizer = Optimizer([learner.networks[name] for name in stage.trains], [], learner.settings.optimizer)
    optimizer.set_learning_rate(0.01)
    initial_states = {name: copy.deepcopy(network.state_dict()) for name, network in learner.networks.items()}
    learner.step(stage, make_inputs(stage), optimizer)
    student_state = learner.networks["student"].state_dict()
    update_rate = 1 / 8 if isinstance(learner.method, octseg.EmaMethod) else 0
    head_key = "backbone.heads.0.weight"
    assert not torch.equal(student_state[head_key], initial_states["student"][head_key])
    for key, value in learner.networks["teacher"].state_dict().items() if "teacher" in initial_states else ():
        if value.is_floating_point():
            expected = (1 - update_rate) * initial_states["teacher"][key] + update_rate * student_state[key]
            torch.testing.assert_close(value, expected)
