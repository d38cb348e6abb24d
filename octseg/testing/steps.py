"""Helpers that run single training steps on a toy task."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from octseg import IGNORE, Batch, Loss, Method, Network, Outputs, Stage, Target, Uncertainty, Views
from octseg.configs.settings import ComponentSettings
from octseg.core.networks.backbone import resolve_backbone
from octseg.core.networks.factory import build_network
from octseg.core.runtime.device import Hardware, select_hardware
from octseg.core.training.setup.settings import resolve_new_settings
from octseg.core.training.step import Learner, StepInputs
from octseg.testing.runs import TINY_SETTINGS, shrink_backbone

type Overrides = Mapping[str, Any] | None


@dataclass(frozen=True)
class RecordedStep:
    """The arguments and the result of the `loss` hook in one step."""

    method: Method
    networks: Mapping[str, Network]
    batch: Batch
    views: Views
    outputs: Outputs
    targets: Mapping[str, Target]
    uncertainty: Mapping[str, Uncertainty]
    loss: Loss

    @property
    def unlabeled(self) -> Tensor:
        """The sum of all loss terms except `supervised`."""
        return sum((term for name, term in self.loss.terms.items() if name != "supervised"), torch.zeros(()))


def record_step(method: str, classes: int = 3, stage: int = -1, settings: Overrides = None) -> RecordedStep:
    """Run one step of `method` up to its loss, in the stage at index `stage`, on fixed 2+2 scans of 32x48 pixels.

    The networks are partly trained, so their confidence varies between pixels. `settings` uses the keys of `--set`.
    """
    learner = make_learner(method, classes, settings)
    selected_stage = learner.method.stages[stage]
    learner.begin_stage(selected_stage)
    load_trained_weights(learner)
    recorded_arguments: list[Any] = []
    loss_hook = learner.hooks.loss

    def record_arguments(*arguments: Any) -> Loss:
        recorded_arguments.extend(arguments)
        return loss_hook(*arguments)

    vars(learner.hooks)["loss"] = record_arguments
    with learner.hardware.fork_rng(3):
        loss = learner.compute_loss(learner.augment_batch(selected_stage, make_inputs(selected_stage, classes)))
    batch, views, outputs, targets, uncertainty = recorded_arguments
    return RecordedStep(learner.method, learner.networks, batch, views, outputs, targets, uncertainty, loss)


def make_learner(
    method: str, class_count: int = 3, settings: Overrides = None, hardware: Hardware | None = None
) -> Learner:
    """Return a learner for `method` with a tiny network. The last class is absent from 2 of its 5 labeled scans."""
    resolved_settings = resolve_new_settings(
        [TINY_SETTINGS | {"method": method, "precision": "float32"}, shrink_backbone("unet", settings)]
    )
    class_pixels = torch.randint(1, 1000, (5, class_count), generator=torch.Generator().manual_seed(0))
    class_pixels[:2, -1] = 0
    return Learner(resolved_settings, class_pixels, hardware or select_hardware("cpu", resolved_settings.precision))


def make_inputs(
    stage: Stage, class_count: int = 3, device: str = "cpu", batch_sizes: tuple[int, int] = (2, 2)
) -> StepInputs:
    """Return scans of 8x8 blocks whose intensity encodes their label. The top 3 rows are labeled `IGNORE`.

    `batch_sizes` is the number of (labeled, unlabeled) scans.
    """
    rng, labeled_count = np.random.default_rng(0), batch_sizes[0]
    scan_count = sum(batch_sizes) if stage.unlabeled else labeled_count
    labels = rng.integers(0, class_count, (scan_count, 4, 6)).repeat(8, 1).repeat(8, 2)
    scans = labels * (200 // class_count) + rng.integers(0, 50, labels.shape)
    labels[:, :3] = IGNORE
    soft_labels = 10 + 200 * (labels[labeled_count:, None] == np.arange(class_count)[:, None, None])
    return StepInputs(
        scans=torch.tensor(scans, dtype=torch.uint8, device=device),
        labels=torch.tensor(labels[:labeled_count], dtype=torch.uint8, device=device),
        step=torch.tensor(7.0, device=device),
        progress=torch.tensor(0.6, device=device),
        soft_labels=torch.tensor(soft_labels, dtype=torch.uint8, device=device) if stage.soft_labels else None,
    )


def load_trained_weights(learner: Learner) -> None:
    """Load weights trained on the toy task into each network of `learner`, with a different seed for each."""
    backbone_json = learner.settings.backbone.model_dump_json()
    for seed, network in enumerate(learner.networks.values()):
        network.load_state_dict(_train_toy_weights(backbone_json, network.classes, seed), strict=False)


@cache
def _train_toy_weights(backbone_json: str, class_count: int, seed: int) -> dict[str, Tensor]:
    """Return a trained state dict with up to 4 heads, so that methods with any number of scales can reuse it."""
    learner = make_learner("supervised", class_count)
    backbone_settings = ComponentSettings.model_validate_json(backbone_json)
    stage, scale_count = Stage(), min(4, resolve_backbone(backbone_settings).cls.max_scales)
    with learner.hardware.fork_rng(seed):
        network = build_network(backbone_settings, class_count, scale_count, learner.hardware)
    optimizer = torch.optim.Adam(network.parameters(), 0.03)
    with learner.hardware.fork_rng(seed):
        for _ in range(60):
            batch = learner.augment_batch(stage, make_inputs(stage, class_count))
            optimizer.zero_grad()
            learner.method.supervised(network(batch.labeled), batch.labels).backward()
            optimizer.step()
    return network.state_dict()
