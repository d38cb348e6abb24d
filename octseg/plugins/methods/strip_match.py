"""Strip-match, the method that octseg introduces."""

import math
from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from octseg import (
    Batch,
    EmaMethod,
    Loss,
    Network,
    Options,
    Outputs,
    Source,
    Target,
    Task,
    Uncertainty,
    View,
    Views,
    hookimpl,
    jitter,
    masked_mean,
    mirrored,
    paste,
    random_strips,
)
from octseg.plugins.methods._stages import make_pretraining_stages


class StripMatchOptions(Options):
    first_share: float = Field(0.5, gt=0, lt=1)
    """Fraction of the steps in the first stage, which trains on labeled scans only."""
    weight: float = Field(1.0, ge=0)
    """Weight of the unlabeled term."""
    ramp: float = Field(0.1, gt=0, le=1)
    """Fraction of the second stage over which `weight` ramps up from 0."""
    strips: float = Field(0.7, ge=0, le=1)
    """Probability that a strip of A-scans from another scan is pasted into a scan."""
    favor: float = Field(1.0, ge=1)
    """Factor on the teacher's odds of classes absent from some labeled scans. Raise it for under-predicted lesions."""
    decay: float = Field(0.99, ge=0, lt=1)
    """Decay of the teacher's exponential moving average."""


class StripMatch(EmaMethod):
    """A trained teacher's pseudo-labels supervise the student on jittered scans, spliced in strips of A-scans.

    The student first trains on labeled scans only, so that it never trains on an untrained teacher's pseudo-labels.
    The teacher then averages its logits over each scan and its horizontal flip.
    """

    Options = StripMatchOptions
    options: StripMatchOptions
    estimator = "confidence"
    lean: Tensor
    """(C,) bias on the teacher's logits. The name is a key in stored checkpoints."""

    def __init__(self, options: StripMatchOptions, task: Task) -> None:
        super().__init__(options, task)
        self.stages = make_pretraining_stages(options.first_share)
        is_sometimes_absent = (task.class_pixels == 0).any(0) & (torch.arange(task.classes) > 0)
        self.register_buffer("lean", math.log(options.favor) * is_sometimes_absent)

    def views(self, batch: Batch) -> Views:
        if not batch.stage.unlabeled:
            return Views({"labeled": View(batch.labeled)})
        strong, strips = jitter(batch.unlabeled), random_strips(batch.unlabeled, chance=self.options.strips)
        students = {"labeled": View(batch.labeled), "spliced": View(paste(strong, strong.roll(1, 0), strips))}
        return Views(students, {"teacher": Source(batch.unlabeled)}, notes={"strips": strips})

    @hookimpl
    def consistency_target(self, source: Source, networks: Mapping[str, Network]) -> Target:
        teacher = networks[source.network]

        def compute_probabilities() -> Tensor:
            logits = mirrored(teacher.infer, source.images) if self.task.flips else teacher.infer(source.images)
            return (logits + self.lean[:, None, None]).softmax(1)

        return Target(source, teacher, compute_probabilities)

    @hookimpl
    def loss(
        self,
        batch: Batch,
        views: Views,
        outputs: Outputs,
        targets: Mapping[str, Target],
        uncertainty: Mapping[str, Uncertainty],
    ) -> Loss:
        terms = {"supervised": self.supervised(outputs["labeled"], batch.labels)}
        if not batch.stage.unlabeled:
            return Loss(terms)
        pseudo_labels = targets["teacher"].probabilities.max(1).indices
        pixel_weights = (1 - uncertainty["teacher"].share * (1 - 1 / self.task.classes)) ** 2  # confidence squared
        labels, weights, valid = (
            paste(x, x.roll(1, 0), views.notes["strips"]) for x in (pseudo_labels, pixel_weights, batch.valid)
        )
        pixel_losses = weights * functional.cross_entropy(outputs["spliced"][0], labels, reduction="none")
        weight = self.options.weight * (batch.progress / self.options.ramp).clamp(max=1)
        return Loss(
            terms | {"unlabeled": weight * masked_mean(pixel_losses, valid)}, masked_mean(pixel_weights, batch.valid)
        )
