"""Bidirectional copy-paste."""

from collections.abc import Mapping

import torch
from pydantic import Field
from torch import Tensor

from octseg import (
    IGNORE,
    Batch,
    EmaMethod,
    Loss,
    Options,
    Outputs,
    Source,
    Target,
    Task,
    View,
    Views,
    hookimpl,
    paste,
    random_boxes,
)
from octseg.plugins.methods._stages import make_pretraining_stages


class BcpOptions(Options):
    first_share: float = Field(0.25, gt=0, lt=1)
    """Fraction of the steps in the first stage, which pastes labeled scans into each other."""
    side: float = Field(2 / 3, gt=0, lt=1)
    """Side length of the box, as a fraction of the scan's side length."""
    weight: float = Field(0.5, ge=0)
    """Loss weight of the pseudo-labels. Ground-truth labels have weight 1."""
    decay: float = Field(0.99, ge=0, lt=1)
    """Decay of the teacher's exponential moving average."""


class Bcp(EmaMethod):
    """A box is pasted between labeled and unlabeled scans, in both directions (BCP).

    The pseudo-labels keep all connected components: keeping only the largest would remove drusen and cysts.
    """

    Options = BcpOptions
    options: BcpOptions

    def __init__(self, options: BcpOptions, task: Task) -> None:
        super().__init__(options, task)
        self.stages = make_pretraining_stages(options.first_share)

    def views(self, batch: Batch) -> Views:
        pair_count = max(len(batch.labeled), len(batch.unlabeled))
        labeled, area = _repeat_to_length(batch.labeled, pair_count), self.options.side**2
        box = random_boxes(labeled, (area, area), chance=1, aspect=1)
        if not batch.stage.unlabeled:
            return Views({"mixed": View(paste(labeled, labeled.roll(1, 0), box))}, notes={"box": box})
        unlabeled = _repeat_to_length(batch.unlabeled, pair_count)
        mixed = torch.cat([paste(unlabeled, labeled, box), paste(labeled, unlabeled, box)])
        return Views({"mixed": View(mixed)}, {"teacher": Source(batch.unlabeled)}, notes={"box": box})

    @hookimpl
    def loss(self, batch: Batch, views: Views, outputs: Outputs, targets: Mapping[str, Target]) -> Loss:
        box, logits = views.notes["box"], outputs["mixed"]
        if not batch.stage.unlabeled:
            return Loss({"supervised": self.supervised(logits, paste(batch.labels, batch.labels.roll(1, 0), box))})
        pseudo_labels = targets["teacher"].probabilities.max(1).indices.where(batch.valid, IGNORE)
        true_labels, pseudo_labels = (
            _repeat_to_length(labels, len(box)).repeat(2, 1, 1) for labels in (batch.labels, pseudo_labels)
        )
        is_labeled = torch.cat([box, ~box])
        terms = {
            "supervised": self.supervised(logits, true_labels.where(is_labeled, IGNORE)),
            "unlabeled": self.options.weight * self.supervised(logits, pseudo_labels.where(~is_labeled, IGNORE)),
        }
        return Loss(terms)


def _repeat_to_length(tensor: Tensor, length: int) -> Tensor:
    """Repeat `tensor` cyclically along its batch axis until that has size `length`."""
    return tensor[torch.arange(length, device=tensor.device) % len(tensor)]
