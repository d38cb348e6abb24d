"""UniMatch, in its medical version."""

from collections.abc import Mapping

from pydantic import Field
from torch import Tensor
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
    dice_loss,
    hookimpl,
    jitter,
    masked_mean,
    paste,
    random_boxes,
)
from octseg.plugins.methods._pseudo_labels import select_confident_labels


class UniMatchOptions(Options):
    threshold: float = Field(0.95, ge=0, le=1)
    """Minimum confidence of a pseudo-label."""
    weight: float = Field(1.0, ge=0)
    """Total weight of the three unlabeled terms."""
    feature_dropout: float = Field(0.5, ge=0, lt=1)
    """Channel dropout probability on the encoder's features."""


class UniMatch(Method):
    """Confident pseudo-labels of a weak view supervise two strong views and one with feature dropout (UniMatch)."""

    Options = UniMatchOptions
    options: UniMatchOptions
    estimator = "confidence"

    def views(self, batch: Batch) -> Views:
        weak = batch.unlabeled
        students = {"labeled": View(batch.labeled), "dropped": View(weak, on_features=self._drop_channels)}
        boxes = {"strong1": random_boxes(weak), "strong2": random_boxes(weak)}
        for name, box in boxes.items():
            strong = jitter(weak)
            students[name] = View(paste(strong, strong.roll(1, 0), box))
        return Views(students, {"weak": Source(weak, "student")}, notes=boxes)

    @hookimpl
    def loss(
        self,
        batch: Batch,
        views: Views,
        outputs: Outputs,
        targets: Mapping[str, Target],
        uncertainty: Mapping[str, Uncertainty],
    ) -> Loss:
        labels = select_confident_labels(targets["weak"], uncertainty["weak"], batch.valid, self.options.threshold)
        terms = {
            "supervised": self.supervised(outputs["labeled"], batch.labels),
            "dropped": 0.5 * self.options.weight * dice_loss(outputs["dropped"][0], labels),
        }
        for name, box in views.notes.items():
            terms[name] = (
                0.25 * self.options.weight * dice_loss(outputs[name][0], paste(labels, labels.roll(1, 0), box))
            )
        return Loss(terms, masked_mean((labels != IGNORE).float(), batch.valid))

    def _drop_channels(self, features: list[Tensor]) -> list[Tensor]:
        return [functional.dropout2d(x, self.options.feature_dropout) for x in features]
