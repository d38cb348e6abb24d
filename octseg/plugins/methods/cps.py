"""Cross pseudo supervision."""

from collections.abc import Mapping

import torch
from pydantic import Field

from octseg import (
    IGNORE,
    Batch,
    Loss,
    Method,
    Options,
    Outputs,
    Source,
    Stage,
    Target,
    View,
    Views,
    cross_entropy,
    hookimpl,
)


class CpsOptions(Options):
    weight: float = Field(1.5, ge=0)
    """Weight of the cross pseudo supervision term."""


class Cps(Method):
    """Two differently initialized students train on each other's pseudo-labels (CPS).

    The first student is saved as the model.
    """

    Options = CpsOptions
    options: CpsOptions
    networks = ("student", "peer")
    stages = (Stage(trains=networks),)

    def views(self, batch: Batch) -> Views:
        images = torch.cat([batch.labeled, batch.unlabeled])
        students = {name: View(images, name) for name in self.networks}
        return Views(students, {name: Source(images, name, view=name) for name in self.networks})

    @hookimpl
    def loss(self, batch: Batch, outputs: Outputs, targets: Mapping[str, Target]) -> Loss:
        valid = torch.cat([batch.labels != IGNORE, batch.valid])
        pseudo_labels = {
            name: target.probabilities.max(1).indices.where(valid, IGNORE) for name, target in targets.items()
        }
        student_logits, peer_logits = outputs["student"][0], outputs["peer"][0]
        student_cross_loss = cross_entropy(student_logits, pseudo_labels["peer"])
        cross_loss = student_cross_loss + cross_entropy(peer_logits, pseudo_labels["student"])
        labeled_count = len(batch.labeled)
        student_supervised = self.supervised([student_logits[:labeled_count]], batch.labels)
        supervised = student_supervised + self.supervised([peer_logits[:labeled_count]], batch.labels)
        return Loss({"supervised": supervised, "cross": self.options.weight * cross_loss})
