"""TCUS. Equation numbers refer to its paper.

With x a scan and psi a random warp, one step is:

    p_s = softmax(psi(student(x)_s))       at each of S decoder scales
    q   = softmax(teacher(psi(x)))         one pass, without noise or dropout
    u   = sum over classes of the variance of K teacher passes with noise and dropout        Eq. 4
    L   = supervised(p_s, psi(labels)) + w R(t) mean of (p_s - q)^2 where u / max(u) < th    Eq. 6-8
    teacher = decay teacher + (1 - decay) student

The `variance` estimator computes u and `EmaMethod` the last line, as they do for other methods. The rest is below.
"""

from collections.abc import Mapping

import torch
from pydantic import Field

from octseg import (
    Batch,
    EmaMethod,
    Geometry,
    Loss,
    Options,
    Outputs,
    Source,
    Target,
    Task,
    Uncertainty,
    View,
    Views,
    Warp,
    hookimpl,
    masked_mean,
    ramp_up,
)


class Psi(Geometry):
    scale: float = Field(0.1, ge=0, le=0.9)
    """Isotropic zoom, as a fraction of the size."""
    shift: float = Field(0.05, ge=0, le=1)
    """Translation, as a fraction of the side length."""
    rotation: float = Field(5.0, ge=0, le=180)
    """Rotation, in degrees."""


class ConsistencyOptions(Options):
    weight: float = Field(1.0, ge=0)
    """w_max, the final weight of the consistency term."""
    decay: float = Field(0.999, ge=0, lt=1)
    """Decay of the teacher's exponential moving average."""
    psi: Psi = Psi()


class TcusOptions(ConsistencyOptions):
    scales: int = Field(3, ge=1)
    """S, the number of supervised decoder scales. 1 disables self-deep supervision."""
    passes: int = Field(10, ge=2, le=100)
    """K, the number of Monte Carlo passes."""
    noise: float = Field(0.1, ge=0)
    """Input noise of each pass."""
    threshold: float = Field(0.15, gt=0)
    """th: a pixel enters the consistency term if its uncertainty, divided by its image's maximum, is below this."""


class Tcus(EmaMethod):
    """Transformation consistency with uncertainty and self-deep supervision.

    The student's predictions at S scales, transformed by psi, must match the teacher's prediction of the transformed
    scan wherever the teacher's Monte Carlo passes agree.
    """

    Options = TcusOptions
    options: TcusOptions
    estimator = "variance"

    def __init__(self, options: TcusOptions, task: Task) -> None:
        super().__init__(options, task)
        self.scales = options.scales
        self.needs_dropout = not options.noise

    def views(self, batch: Batch) -> Views:
        students = {"labeled": View(batch.labeled), "unlabeled": View(batch.unlabeled)}
        psi = {name: Warp.random(self.options.psi, view.images) for name, view in students.items()}
        teacher = Source(psi["unlabeled"](batch.unlabeled), passes=self.options.passes, pass_noise=self.options.noise)
        return Views(students, {"teacher": teacher}, notes=psi)

    @hookimpl
    def loss(
        self,
        batch: Batch,
        views: Views,
        outputs: Outputs,
        targets: Mapping[str, Target],
        uncertainty: Mapping[str, Uncertainty],
    ) -> Loss:
        psi = views.notes
        p = {name: [psi[name](logits) for logits in scales] for name, scales in outputs.items()}
        supervised = self.supervised(p["labeled"], psi["labeled"].labels(batch.labels))  # Eq. 6

        valid = psi["unlabeled"].mask(batch.valid)
        u = uncertainty["teacher"].value * valid  # Eq. 4
        mask = valid & (u / u.amax((1, 2), keepdim=True).clamp(min=1e-30) < self.options.threshold)
        q = targets["teacher"].probabilities
        error = torch.stack([(logits.softmax(1) - q).square().mean(1) for logits in p["unlabeled"]]).mean(0)
        consistency = masked_mean(error, mask, dim=(1, 2)).mean()  # Eq. 7

        weight = self.options.weight * ramp_up(batch.progress)  # Eq. 8
        return Loss({"supervised": supervised, "consistency": weight * consistency}, masked_mean(mask.float(), valid))
