"""Uncertainty-aware mean teacher."""

from collections.abc import Mapping

from pydantic import Field

from octseg import (
    Batch,
    EmaMethod,
    Loss,
    Outputs,
    Source,
    Target,
    Uncertainty,
    View,
    Views,
    hookimpl,
    masked_mean,
    ramp_up,
)
from octseg.plugins.methods.mean_teacher import MeanTeacherOptions


class UamtOptions(MeanTeacherOptions):
    passes: int = Field(8, ge=2, le=100)
    """Number of Monte Carlo passes, with noise and dropout, for the uncertainty estimate."""


class Uamt(EmaMethod):
    """Mean teacher on the pixels whose uncertainty is below a threshold that ramps up (UAMT)."""

    Options = UamtOptions
    options: UamtOptions
    estimator = "entropy"

    def views(self, batch: Batch) -> Views:
        noise = self.options.noise
        teacher = Source(batch.unlabeled, noise=noise, passes=self.options.passes, pass_noise=noise)
        return Views({"labeled": View(batch.labeled), "unlabeled": View(batch.unlabeled)}, {"teacher": teacher})

    @hookimpl
    def loss(
        self, batch: Batch, outputs: Outputs, targets: Mapping[str, Target], uncertainty: Mapping[str, Uncertainty]
    ) -> Loss:
        ramp = ramp_up(batch.progress)
        mask = batch.valid & (uncertainty["teacher"].share < 0.75 + 0.25 * ramp)
        error = (outputs["unlabeled"][0].softmax(1) - targets["teacher"].probabilities).square().mean(1)
        terms = {
            "supervised": self.supervised(outputs["labeled"], batch.labels),
            "consistency": self.options.weight * ramp * masked_mean(error, mask),
        }
        return Loss(terms, masked_mean(mask.float(), batch.valid))
