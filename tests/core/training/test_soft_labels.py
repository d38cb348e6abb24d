import numpy as np
import torch

from octseg.core.data.dataset import load_dataset
from octseg.core.training.stage import StageRunner
from octseg.testing.steps import make_learner


def test_soft_labels_are_computed_once_by_teacher_and_warped_with_scan(phantom_manifest):
    """The fake teacher's probability of class 0 is the pixel intensity, so it must equal the augmented scan."""
    dataset = load_dataset(phantom_manifest, lambda _: (32, 48))
    learner, pass_counts = make_learner("usls-cached", 7, {"augment.unlabeled_intensity": 0}), []

    def fake_sample(images, passes):
        pass_counts.append(passes)
        return torch.cat([images, (1 - images).expand(-1, 6, -1, -1) / 6], 1)[None]

    learner.networks["teacher"].sample = fake_sample
    runner = StageRunner(learner, dataset, learner.method.stages[1], range(9))
    for step in range(9):
        runner.load_inputs(step)
        batch = learner.augment_batch(runner.stage, runner.inputs)
        np.testing.assert_allclose(batch.soft_labels[:, 0][batch.valid], batch.unlabeled[:, 0][batch.valid], atol=0.015)
    assert pass_counts == [10] * len(dataset.unlabeled_indices)
