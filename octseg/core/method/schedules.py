"""Schedules for loss weights, as pure functions of a stage's progress."""

import torch
from torch import Tensor


def ramp_up(progress: Tensor) -> Tensor:
    """The Gaussian ramp R(t) = exp(-5 (1 - t / T)^2), for `progress` = t / T."""
    return torch.exp(-5 * (1 - progress) ** 2)
