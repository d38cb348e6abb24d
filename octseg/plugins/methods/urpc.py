"""Uncertainty-rectified pyramid consistency."""

import math

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from octseg import Batch, Loss, Method, Options, Outputs, View, Views, hookimpl, masked_mean, ramp_up


class UrpcOptions(Options):
    weight: float = Field(0.1, ge=0)
    """Final weight of the consistency term."""


class Urpc(Method):
    """One network whose four scales are trained to match their mean, with more weight where they agree (URPC)."""

    Options = UrpcOptions
    options: UrpcOptions
    scales = 4

    def views(self, batch: Batch) -> Views:
        images = {"labeled": batch.labeled, "unlabeled": batch.unlabeled}
        return Views({name: View(x, on_heads=perturb_coarse_maps) for name, x in images.items()})

    @hookimpl
    def loss(self, batch: Batch, outputs: Outputs) -> Loss:
        log_p = torch.stack(outputs["unlabeled"]).log_softmax(2)  # (scale, N, C, H, W)
        log_m = log_p.logsumexp(0) - math.log(self.scales)
        divergence = (log_m.exp() * (log_m - log_p)).sum(2)
        valid = batch.valid.expand_as(divergence)
        agreement = torch.exp(-divergence) * valid
        error = masked_mean((log_m.exp() - log_p.exp()).square().mean(2), agreement, dim=(1, 2, 3)).mean()
        consistency = self.options.weight * ramp_up(batch.progress) * (error + masked_mean(divergence, valid))
        terms = {"supervised": self.supervised(outputs["labeled"], batch.labels), "consistency": consistency}
        return Loss(terms, masked_mean(agreement, valid))


def perturb_coarse_maps(maps: list[Tensor]) -> list[Tensor]:
    """Return `maps` with the finest unchanged, up to 30% multiplicative noise on the second, and dropout on others."""
    finest, second, *coarse = maps
    return [finest, second * (0.7 + 0.6 * torch.rand_like(second)), *(functional.dropout(x, 0.5) for x in coarse)]
