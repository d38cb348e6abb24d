"""Interpolation consistency training (Verma et al., IJCAI 2019), as an octseg plugin."""

from collections.abc import Mapping

import torch
from pydantic import Field

from octseg import Batch, EmaMethod, Loss, Options, Outputs, Source, Target, View, Views, hookimpl, masked_mean, ramp_up


class IctOptions(Options):
    alpha: float = Field(0.2, gt=0)
    """Mixing ratios are sampled from Beta(alpha, alpha)."""
    weight: float = Field(1.0, ge=0)
    """Final weight of the consistency term."""
    decay: float = Field(0.99, ge=0, lt=1)
    """Decay of the teacher's moving average."""


class Ict(EmaMethod):
    """The prediction for two mixed scans must match the same mix of the teacher's predictions (ICT)."""

    Options = IctOptions
    options: IctOptions

    def views(self, batch: Batch) -> Views:
        scans = batch.unlabeled
        alpha = scans.new_full((len(scans), 1, 1, 1), self.options.alpha)
        ratios = torch.distributions.Beta(alpha, alpha, validate_args=False).sample()
        students = {"labeled": View(batch.labeled), "mixed": View(mix_batch(scans, ratios))}
        return Views(students, {"teacher": Source(scans)}, notes={"ratios": ratios})

    @hookimpl
    def loss(self, batch: Batch, views: Views, outputs: Outputs, targets: Mapping[str, Target]) -> Loss:
        target = mix_batch(targets["teacher"].probabilities, views.notes["ratios"])
        error = (outputs["mixed"][0].softmax(1) - target).square().mean(1)
        consistency = masked_mean(error, batch.valid & batch.valid.roll(1, 0))
        weight = self.options.weight * ramp_up(batch.progress)
        supervised = self.supervised(outputs["labeled"], batch.labels)
        return Loss({"supervised": supervised, "consistency": weight * consistency})


def mix_batch(maps: torch.Tensor, ratios: torch.Tensor) -> torch.Tensor:
    """Mix each of the (N, C, H, W) `maps` with its predecessor, weighted by `ratios`."""
    return ratios * maps + (1 - ratios) * maps.roll(1, 0)
