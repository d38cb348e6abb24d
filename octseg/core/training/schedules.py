"""The learning rate and stage schedules, as pure functions of the step."""

from collections.abc import Sequence
from itertools import accumulate

from octseg.configs.settings import OptimizerSettings
from octseg.core.method.types import Stage
from octseg.errors import OctsegError


def compute_learning_rate(settings: OptimizerSettings, step: int, step_count: int) -> float:
    """Return the learning rate at the zero-based `step` of a stage with `step_count` steps."""
    warmup_factor = min(1, (step + 1) / max(1, min(settings.warmup, step_count // 10)))
    decay_factors = {
        "poly": (1 - step / step_count) ** 0.9,
        "constant": 1.0,
        "drop": 0.1 if step >= settings.drop_at * step_count else 1.0,
    }
    return settings.lr * warmup_factor * decay_factors[settings.schedule]


def compute_stage_spans(stages: Sequence[Stage], step_count: int) -> list[range]:
    """Split range(`step_count`) among `stages` in proportion to `Stage.share`, with at least one step for each."""
    if step_count < len(stages):
        raise OctsegError(f"This method has {len(stages)} stages, so it needs --steps {len(stages)} or more.")
    total_weight, spans, start = sum(stage.share for stage in stages), [], 0
    for stage_number, cumulative_weight in enumerate(accumulate(stage.share for stage in stages), 1):
        max_stop = step_count - (len(stages) - stage_number)
        stop = min(max(round(step_count * cumulative_weight / total_weight), start + 1), max_stop)
        spans.append(range(start, stop))
        start = stop
    return spans
