"""FixMatch, for segmentation."""

from collections.abc import Mapping

from pydantic import Field
from torch.nn import functional

from octseg import (
    IGNORE,
    Batch,
    Loss,
    Method,
    Options,
    Outputs,
    Source,
    Target,
    Uncertainty,
    View,
    Views,
    hookimpl,
    jitter,
    masked_mean,
    paste,
    random_boxes,
)
from octseg.plugins.methods._pseudo_labels import select_confident_labels


class FixMatchOptions(Options):
    threshold: float = Field(0.95, ge=0, le=1)
    """Minimum confidence of a pseudo-label."""
    weight: float = Field(1.0, ge=0)
    """Weight of the unlabeled term."""


class FixMatch(Method):
    """Confident pseudo-labels of a weak view supervise a strong view with CutMix (FixMatch)."""

    Options = FixMatchOptions
    options: FixMatchOptions
    estimator = "confidence"

    def views(self, batch: Batch) -> Views:
        strong, box = jitter(batch.unlabeled), random_boxes(batch.unlabeled)
        students = {"labeled": View(batch.labeled), "strong": View(paste(strong, strong.roll(1, 0), box))}
        return Views(students, {"weak": Source(batch.unlabeled, "student")}, notes={"box": box})

    @hookimpl
    def loss(
        self,
        batch: Batch,
        views: Views,
        outputs: Outputs,
        targets: Mapping[str, Target],
        uncertainty: Mapping[str, Uncertainty],
    ) -> Loss:
        pseudo_labels = select_confident_labels(
            targets["weak"], uncertainty["weak"], batch.valid, self.options.threshold
        )
        labels, valid = (paste(x, x.roll(1, 0), views.notes["box"]) for x in (pseudo_labels, batch.valid))
        pixel_losses = functional.cross_entropy(outputs["strong"][0], labels, ignore_index=IGNORE, reduction="none")
        terms = {
            "supervised": self.supervised(outputs["labeled"], batch.labels),
            "strong": self.options.weight * masked_mean(pixel_losses, valid),
        }
        return Loss(terms, masked_mean((pseudo_labels != IGNORE).float(), batch.valid))
