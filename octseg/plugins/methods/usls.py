"""U-SLS. Equation numbers refer to its paper."""

import math
from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor

from octseg import (
    Batch,
    Loss,
    Method,
    Options,
    Outputs,
    Source,
    Stage,
    Target,
    Task,
    Uncertainty,
    View,
    Views,
    hookimpl,
    masked_mean,
)


class SoftLabelOptions(Options):
    teacher_share: float = Field(1 / 3, gt=0, lt=1)
    """Fraction of the steps in the first stage, which trains the teacher."""
    passes: int = Field(10, ge=1, le=100)
    """K, the number of dropout passes that are averaged for each soft label."""
    min_weight: float = Field(50.0, ge=0)
    """P: a class enters an image's loss only if its pixel weights sum to more than this."""


class UslsOptions(SoftLabelOptions):
    alpha: float = Field(2.0, ge=0)
    """A pixel's weight is exp(-alpha x uncertainty)."""


class Usls(Method):
    """Uncertainty-guided semi-supervised layer segmentation (U-SLS).

    A teacher is trained on the labeled scans and frozen. A new student is then trained on the labeled scans and on the
    teacher's pseudo-labels of the unlabeled scans, weighted by their confidence and normalized per class.
    """

    Options = UslsOptions
    options: UslsOptions
    networks = ("student", "teacher")
    estimator = "entropy"
    needs_dropout = True
    class_weights: Tensor

    def __init__(self, options: UslsOptions, task: Task) -> None:
        super().__init__(options, task)
        teacher_stage = Stage("teacher", options.teacher_share, trains=("teacher",), unlabeled=False)
        self.stages = (teacher_stage, Stage("student", 1 - options.teacher_share))
        self.register_buffer("class_weights", compute_median_frequency_weights(task.class_pixels))

    def views(self, batch: Batch) -> Views:
        if batch.stage.name == "teacher":
            return Views({"labeled": View(batch.labeled, "teacher")})
        students = {"labeled": View(batch.labeled), "unlabeled": View(batch.unlabeled)}
        return Views(students, {"teacher": Source(batch.unlabeled, passes=self.options.passes)})

    @hookimpl
    def loss(
        self, batch: Batch, outputs: Outputs, targets: Mapping[str, Target], uncertainty: Mapping[str, Uncertainty]
    ) -> Loss:
        if batch.stage.name == "teacher":
            return Loss({"supervised": self.supervised(outputs["labeled"], batch.labels, self.class_weights)})

        z = targets["teacher"].samples().mean(0)  # Eq. 1
        u = uncertainty["teacher"].share * math.log(self.task.classes)  # Eq. 2; rescaled to the entropy's range
        omega = torch.exp(-self.options.alpha * u) * batch.valid  # Eq. 3
        weights = torch.zeros_like(z).scatter(1, z.max(1, keepdim=True).indices, omega[:, None])  # omega on each Z_c
        class_losses = masked_mean(-outputs["unlabeled"][0].log_softmax(1), weights, dim=(2, 3))  # Eq. 4
        is_included = weights.sum((2, 3)) > self.options.min_weight  # Eq. 5
        terms = {
            "supervised": self.supervised(outputs["labeled"], batch.labels),
            "unlabeled": (class_losses * is_included).sum(1).mean(),
        }
        return Loss(terms, masked_mean((weights * is_included[..., None, None]).sum(1), batch.valid))  # Eq. 6


def compute_median_frequency_weights(class_pixels: Tensor) -> Tensor:
    """Return the (C,) weights median(frequency) / frequency, given the (scan, class) pixel counts `class_pixels`.

    The frequency of a class is its pixel count divided by the total pixel count of the scans that contain it.
    """
    frequency = class_pixels.sum(0) / ((class_pixels > 0) * class_pixels.sum(1, keepdim=True)).sum(0)
    return (frequency.nanquantile(0.5) / frequency).nan_to_num(0)
