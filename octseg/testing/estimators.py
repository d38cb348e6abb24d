"""The contract tests for uncertainty estimators."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch

import octseg
from octseg.testing.capture import require_capturable
from octseg.testing.contract import Contract
from octseg.testing.runs import train_tiny_model
from octseg.testing.steps import make_learner, record_step


class EstimatorContract(Contract):
    """Subclass this as `Test...` and set `estimator` to the entry-point name."""

    kind = "uncertainty"
    estimator: ClassVar[str]
    eager: ClassVar[bool] = False
    """Whether the estimator intentionally runs without a CUDA graph. If true, the capture test is skipped."""

    @pytest.fixture
    def name(self) -> str:
        return self.estimator

    @pytest.mark.parametrize("class_count", [2, 4])
    def test_uncertainty_is_per_pixel_detached_and_bounded(self, name: str, class_count: int) -> None:
        step = record_step("uamt", class_count, settings={"uncertainty": name, **self.settings})
        uncertainty = step.uncertainty["teacher"]
        assert uncertainty.value.shape == (2, 32, 48)
        assert not uncertainty.value.requires_grad
        assert uncertainty.bound > 0
        assert 0 <= uncertainty.value.min() <= uncertainty.value.max() <= uncertainty.bound + 1e-6

    def test_one_hot_target_is_no_more_uncertain_than_uniform_target(self, name: str) -> None:
        learner = make_learner("uamt", settings={"uncertainty": name, **self.settings})
        images, mean_uncertainties = torch.rand(1, 1, 32, 48), []
        for distribution in ([1.0, 0.0, 0.0], [1 / 3] * 3):
            probabilities = torch.tensor(distribution)[:, None, None].expand(1, 3, 32, 48)
            target = octseg.Target(octseg.Source(images, known=probabilities), learner.networks["teacher"])
            with learner.hardware.fork_rng(0):
                mean_uncertainties.append(learner.hooks.uncertainty(target).value.mean())
        assert mean_uncertainties[0] <= mean_uncertainties[1] + 1e-6, "Higher values must mean more uncertainty."

    def test_estimator_works_in_training_and_prediction(
        self, name: str, phantom_manifest: Path, tmp_path: Path
    ) -> None:
        run = train_tiny_model(phantom_manifest, tmp_path, self.settings, method="uamt", uncertainty=name)
        scan = np.random.default_rng(0).random((41, 70))
        [(_, prediction)] = octseg.load(run, "cpu").segment([("scan", scan)], name)
        assert prediction.uncertainty is not None
        assert prediction.uncertainty.shape == scan.shape
        assert np.isfinite(prediction.uncertainty).all()

    def test_step_is_capturable_as_cuda_graph(self, name: str) -> None:
        if self.eager:
            pytest.skip("the estimator runs eagerly")
        require_capturable("uamt", {"uncertainty": name, **self.settings})
