"""Measure the training step time on this machine."""

import copy
import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from octseg.core.data.dataset import Dataset
from octseg.core.runtime.device import Hardware
from octseg.core.training.cuda_graph import WARMUP_STEPS
from octseg.core.training.stage import StageRunner
from octseg.core.training.step import Learner
from octseg.errors import OctsegError


@dataclass(frozen=True)
class StepTime:
    step_seconds: float
    """The duration of one step, averaged over the stages."""
    caching_seconds_per_step: float
    """The additional duration per step, until the soft label of every unlabeled scan is cached."""
    total_caching_seconds: float
    """The time needed to cache all soft labels."""

    def estimate_step_count(self, seconds: float, overhead_seconds: float = 0.0) -> int:
        """Return the number of steps that fit in `seconds`, with `overhead_seconds` added to every step."""
        step_seconds = self.step_seconds + overhead_seconds
        steps_while_caching = seconds / (step_seconds + self.caching_seconds_per_step)
        steps_with_full_cache = (seconds - self.total_caching_seconds) / step_seconds
        return int(max(steps_while_caching, steps_with_full_cache))


def measure_step_time(learner: Learner, dataset: Dataset, seconds: float) -> StepTime:
    """Time steps for about `seconds`, then restore the `learner` state. If `seconds` is 0, only run the warmup."""
    hardware, stages = learner.hardware, learner.method.stages
    initial_state = copy.deepcopy(learner.state_dict())
    step_seconds_per_stage, caching_seconds_per_step, total_caching_seconds = [], 0.0, 0.0
    try:
        with hardware.fork_rng(0):
            for stage in stages:
                runner = StageRunner(learner, dataset, stage, range(1000))
                step_seconds_per_stage.append(_measure_stage_step(runner, hardware, seconds / len(stages)))
                if seconds and runner.soft_label_cache:
                    label_seconds = measure_duration(partial(runner.soft_label_cache.compute_label, 0), hardware)
                    caching_seconds_per_step += label_seconds * runner.unlabeled_count * stage.share
                    total_caching_seconds += label_seconds * len(dataset.unlabeled_pool)
    except ValueError as error:
        if "more than 1 value per channel" not in str(error):
            raise
        raise OctsegError(
            "BatchNorm in this backbone needs a larger --size, or two labeled scans in --batch."
        ) from error
    finally:
        learner.load_state_dict(initial_state)
    step_seconds = statistics.fmean(step_seconds_per_stage, [stage.share for stage in stages])
    return StepTime(step_seconds, caching_seconds_per_step, total_caching_seconds)


def measure_duration(function: Callable[[], object], hardware: Hardware) -> float:
    """Return the seconds that `function` takes, including the work that it queues on the device."""
    start_time = time.perf_counter()
    function()
    hardware.synchronize_device()
    return time.perf_counter() - start_time


def _measure_stage_step(runner: StageRunner, hardware: Hardware, seconds: float) -> float:
    """Return the mean seconds per step after a warmup, over as many steps (2 to 50) as take `seconds` on rank 0."""
    for _ in range(1 if hardware.is_cpu else WARMUP_STEPS + 1):
        runner.run_step(0)
    hardware.synchronize_device()
    if not seconds:
        return math.nan
    durations: list[float] = []
    while hardware.world.broadcast_value(len(durations) < 2 or (sum(durations) < seconds and len(durations) < 50)):
        durations.append(measure_duration(partial(runner.run_step, 0), hardware))
    return statistics.fmean(durations)
