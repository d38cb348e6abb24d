import pytest

from octseg import Stage
from octseg.configs.settings import OptimizerSettings
from octseg.core.training.schedules import compute_learning_rate, compute_stage_spans


def test_learning_rate_follows_drop_and_poly_schedules():
    drop_settings = OptimizerSettings(lr=1e-5, schedule="drop", warmup=0)
    drop_rates = [compute_learning_rate(drop_settings, step, 40000) for step in (0, 9999, 10000)]
    assert drop_rates == pytest.approx([1e-5, 1e-5, 1e-6])
    poly_rates = [compute_learning_rate(OptimizerSettings(), step, 1000) for step in (0, 500)]
    assert poly_rates == pytest.approx([1e-3 / 50, 1e-3 * 0.5**0.9])


def test_stage_spans_are_proportional_and_nonempty():
    stages = [Stage(share=1 / 3), Stage(share=2 / 3)]
    assert compute_stage_spans(stages, 60000) == [range(20000), range(20000, 60000)]
    assert compute_stage_spans([Stage(share=0.99), Stage(share=0.01)], 2) == [range(1), range(1, 2)]
