"""Run the steps of one stage: load the inputs, set the learning rate and seed the random generators."""

import logging
import random
from functools import partial

import numpy as np
import torch
from torch import Tensor

from octseg.core.data.dataset import Dataset
from octseg.core.data.scans.pixels import Uint8Array
from octseg.core.method.types import Stage
from octseg.core.training.cuda_graph import GraphedStep, StepFunction
from octseg.core.training.optimizer import Optimizer
from octseg.core.training.sampler import compute_sampling_weights, sample_batch
from octseg.core.training.schedules import compute_learning_rate
from octseg.core.training.soft_labels import SoftLabelCache
from octseg.core.training.step import Learner, StepInputs

log = logging.getLogger("octseg")


class StageRunner:
    """Runs `stage`. `span` is the range of the run's steps that belong to it."""

    def __init__(self, learner: Learner, dataset: Dataset, stage: Stage, span: range) -> None:
        settings, device = learner.settings, learner.hardware.device
        assert settings.batch and settings.size
        self.learner, self.dataset, self.stage, self.span = learner, dataset, stage, span
        self.labeled_count, self.unlabeled_count = settings.batch[0], settings.batch[1] if stage.unlabeled else 0
        self.sampling_weights = (
            compute_sampling_weights(dataset.class_pixels, settings.balance) if settings.balance else None
        )
        learner.begin_stage(stage)
        networks = [learner.networks[name] for name in stage.trains]
        self.optimizer = Optimizer(networks, learner.method.parameters(), settings.optimizer)

        allocate_buffer = partial(torch.empty, dtype=torch.uint8, device=device)
        soft_label_shape = self.unlabeled_count, len(dataset.classes), *settings.size
        self.inputs = StepInputs(
            scans=allocate_buffer((self.labeled_count + self.unlabeled_count, *dataset.image_size)),
            labels=allocate_buffer((self.labeled_count, *dataset.image_size)),
            step=torch.zeros((), device=device),
            progress=torch.zeros((), device=device),
            soft_labels=allocate_buffer(soft_label_shape) if stage.soft_labels else None,
        )
        self.soft_label_cache = SoftLabelCache(learner, dataset, stage.soft_labels) if stage.soft_labels else None
        self._step_function: StepFunction = partial(learner.step, stage, self.inputs, self.optimizer)
        if device.type == "cuda" and settings.graph and stage.name not in learner.eager_stages:
            self._step_function = GraphedStep(self._step_function, learner.plugins, self._report_fallback)

    def run_step(self, step: int) -> dict[str, Tensor]:
        """Train the run's zero-based `step` and return its metrics."""
        self.learner.hardware.thread_balancer.update_thread_count()
        self.load_inputs(step)
        return self._step_function()

    def _report_fallback(self, reason: str) -> None:
        if not self.learner.eager_stages:
            log.warning("The step runs eagerly, without a CUDA graph, because %s.", reason)
        self.learner.eager_stages.add(self.stage.name)

    def load_inputs(self, step: int) -> None:
        """Set the inputs, learning rate and seeds for `step`. Reseeding every step makes a resumed run reproducible."""
        settings, hardware, inputs = self.learner.settings, self.learner.hardware, self.inputs
        dataset, batch_index = self.dataset, step * hardware.world.size + hardware.world.rank
        labeled_indices, unlabeled_indices = sample_batch(
            dataset, self.labeled_count, self.unlabeled_count, settings.seed, batch_index, self.sampling_weights
        )
        entries = [dataset.labeled_indices[i] for i in labeled_indices] + [
            dataset.unlabeled_pool[i] for i in unlabeled_indices
        ]
        _copy_to_device(dataset.scans.get_bscans(entries), inputs.scans)
        _copy_to_device(dataset.labels[labeled_indices], inputs.labels)
        if self.soft_label_cache and inputs.soft_labels is not None:
            _copy_to_device(self.soft_label_cache.get_labels(unlabeled_indices), inputs.soft_labels)
        stage_step = step - self.span.start
        inputs.step.fill_(stage_step)
        inputs.progress.fill_(stage_step / len(self.span))
        self.optimizer.set_learning_rate(compute_learning_rate(settings.optimizer, stage_step, len(self.span)))
        seed = int(np.random.SeedSequence([settings.seed, 4, batch_index]).generate_state(1)[0])
        hardware.set_seed(seed)
        random.seed(seed)
        np.random.seed(seed)


def _copy_to_device(array: Uint8Array, destination: Tensor) -> None:
    """Copy `array` into `destination`. On CUDA, pinned memory queues the copy without blocking the host."""
    source = torch.from_numpy(array)
    destination.copy_(source.pin_memory() if destination.is_cuda else source, non_blocking=destination.is_cuda)
