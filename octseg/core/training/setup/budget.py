"""Convert a time budget into a step count, using the step time measured on this machine."""

import logging
import math
import time
from collections.abc import Callable
from functools import partial

import torch

from octseg.core.data.dataset import Dataset
from octseg.core.training.compilation import set_compiled
from octseg.core.training.setup.defaults import compute_max_steps, get_default_minutes, get_validation_interval
from octseg.core.training.setup.step_time import StepTime, measure_duration, measure_step_time
from octseg.core.training.step import Learner
from octseg.errors import OctsegError, first_line

log = logging.getLogger("octseg")
PLANNED_FRACTION = 0.9
"""The fraction of the time budget that is planned. The rest covers checkpoints and slowdowns under load."""
LOW_STEP_COUNT = 50
"""A time budget that allows fewer steps causes a warning."""


def resolve_step_count(
    learner: Learner, dataset: Dataset, run_validation: Callable[[], object], start_time: float, is_resumed: bool
) -> int:
    """Return the run's step count, as computed on rank 0. The time budget counts from `start_time`.

    Unless `is_resumed`, at least one trial step of each stage runs, to verify the settings.
    """
    settings, hardware = learner.settings, learner.hardware
    minutes = settings.minutes or get_default_minutes(settings, hardware)
    run_benchmark = partial(measure_step_time, learner, dataset, min(0.02 * 60 * minutes, 10 if hardware.is_cpu else 2))
    step_time = _compile_and_measure(learner, run_benchmark) if settings.compile else None
    if settings.steps is None:
        max_steps = math.inf if settings.minutes else compute_max_steps(settings, dataset)
        return _fit_steps_to_budget(
            learner, step_time or run_benchmark(), run_validation, minutes, max_steps, start_time
        )
    if not (step_time or is_resumed):
        measure_step_time(learner, dataset, 0)  # invalid settings must fail before an existing run is overwritten
    return settings.steps


def _fit_steps_to_budget(
    learner: Learner,
    step_time: StepTime,
    run_validation: Callable[[], object],
    minutes: float,
    max_steps: float,
    start_time: float,
) -> int:
    """Return the number of steps that fit in `minutes`, including their validations, up to `max_steps`."""
    settings, hardware = learner.settings, learner.hardware
    validation_seconds = measure_duration(run_validation, hardware) if hardware.world.is_rank_zero else 0.0
    # The first read of a large dataset does not count against a default budget.
    elapsed_seconds = time.perf_counter() - start_time if settings.minutes or not settings.data else 0
    remaining_seconds = PLANNED_FRACTION * 60 * minutes - elapsed_seconds - validation_seconds
    validation_interval = get_validation_interval(settings, step_time.estimate_step_count(remaining_seconds))
    step_count = step_time.estimate_step_count(remaining_seconds, validation_seconds / validation_interval)
    if step_count < min(LOW_STEP_COUNT, max_steps):
        log.warning("After startup, a budget of %g minutes allows too few training steps. Increase --minutes.", minutes)
    step_count = hardware.world.broadcast_value(max(int(min(step_count, max_steps)), len(learner.method.stages)))
    log.info(
        "Selected --steps %d: a step takes %.3g s on this machine, and the budget is %g minutes.",
        step_count,
        step_time.step_seconds,
        minutes,
    )
    return step_count


def _compile_and_measure(learner: Learner, run_benchmark: Callable[[], StepTime]) -> StepTime | None:
    """Build the kernels by calling `run_benchmark`. If that fails, disable compilation and return None."""
    set_compiled(learner, True)
    try:
        return run_benchmark()
    except torch._dynamo.exc.TorchDynamoException as error:
        if learner.hardware.world.size > 1:  # the other ranks may be waiting inside a step
            raise OctsegError(f"Compilation failed ({first_line(error)}). Train with --set compile=false.") from error
        log.warning("The networks run without compilation, which failed: %s", first_line(error))
        set_compiled(learner, False)
        return None
