"""The contract tests for methods."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import pytest
import torch

import octseg
from octseg.core.training.optimizer import Optimizer
from octseg.core.training.schedules import compute_stage_spans
from octseg.testing.capture import require_capturable
from octseg.testing.contract import Contract
from octseg.testing.runs import interrupt_training, train_tiny_model
from octseg.testing.steps import make_inputs, make_learner, record_step


class MethodContract(Contract):
    """Subclass this as `Test...` and set `method` to the entry-point name."""

    kind = "methods"
    method: ClassVar[str]
    eager: ClassVar[bool] = False
    """Whether the method intentionally runs without a CUDA graph. If true, the capture test is skipped."""

    @pytest.fixture
    def name(self) -> str:
        return self.method

    def test_run_resumes_bit_for_bit_predicts_and_evaluates(
        self, name: str, phantom_manifest: Path, tmp_path: Path
    ) -> None:
        settings = {"validation.every": 4, **self.settings}
        reference_run = train_tiny_model(phantom_manifest, tmp_path / "reference", settings, method=name, steps=9)
        stages = make_learner(name, settings=settings).method.stages
        stage_boundaries = [span.stop for span in compute_stage_spans(stages, 9)[:-1]]
        for step in sorted({2, 4, 5, *stage_boundaries}):
            interrupt_training(
                phantom_manifest, tmp_path / "interrupted", step, settings=settings, method=name, steps=9, resume=True
            )
        resumed_run = octseg.train(out=tmp_path / "interrupted", resume=True)
        for file_name in ("model.safetensors", "metrics.csv"):
            is_identical = (resumed_run.path / file_name).read_bytes() == (reference_run.path / file_name).read_bytes()
            assert is_identical, f"Resuming changes {file_name}. Keep the method's state in buffers."
        predicted_files = octseg.predict(
            resumed_run, phantom_manifest.parent / "images", tmp_path / "masks", device="cpu"
        )
        assert len(predicted_files.masks) == 14
        assert (
            octseg.evaluate(resumed_run, phantom_manifest, split="val", device="cpu").mean_dice
            == reference_run.val_dice
        )

    @pytest.mark.parametrize(
        ("class_count", "batch_sizes", "precision"),
        [(2, (1, 3), "float32"), (5, (3, 1), "float32"), (3, (2, 2), "bfloat16")],
    )
    def test_step_is_finite_for_any_batch_and_all_labels_ignored(
        self, name: str, class_count: int, batch_sizes: tuple[int, int], precision: str
    ) -> None:
        learner = make_learner(name, class_count, {"precision": precision, **self.settings})
        for stage in learner.method.stages:
            learner.begin_stage(stage)
            networks = [learner.networks[network_name] for network_name in stage.trains]
            optimizer = Optimizer(networks, learner.method.parameters(), learner.settings.optimizer)
            optimizer.set_learning_rate(0.001)
            inputs = make_inputs(stage, class_count, batch_sizes=batch_sizes)
            ignored_inputs = replace(inputs, labels=torch.full_like(inputs.labels, octseg.IGNORE))
            metrics = learner.step(stage, inputs, optimizer)
            ignored_metrics = learner.step(stage, ignored_inputs, optimizer)
            assert metrics.keys() == ignored_metrics.keys(), "Return the same loss terms in every step of a stage."
            assert "loss/supervised" in metrics, "Name the loss term on labeled scans 'supervised'."
            values = [*metrics.values(), *ignored_metrics.values()]
            assert all(x.ndim == 0 and x.isfinite() for x in values), "Each loss term must be a finite scalar."
            assert 0 <= metrics.get("kept", 0) <= 1
        assert [key for key, tensor in learner.state_dict().items() if not tensor.isfinite().all()] == []

    def test_unsupervised_gradients_reach_exactly_the_trained_networks(self, name: str) -> None:
        stages = make_learner(name, settings=self.settings).method.stages
        for stage_index in (index for index, stage in enumerate(stages) if stage.unlabeled):
            step = record_step(name, stage=stage_index, settings=self.settings)
            assert step.unlabeled.requires_grad, "No loss term other than 'supervised' depends on a student."
            step.unlabeled.backward()
            networks_with_gradient = {
                network_name
                for network_name, network in step.networks.items()
                if (gradient := next(network.parameters()).grad) is not None and gradient.any()
            }
            assert networks_with_gradient == set(step.batch.stage.trains)

    def test_every_source_network_is_updated(self, name: str) -> None:
        step = record_step(name, settings=self.settings)
        updated = {network for stage in step.method.stages for network in (*stage.trains, *stage.copies)}
        untrained = {source.network for source in step.views.sources.values()} & set(step.networks) - updated
        assert not untrained or hasattr(step.method, "update_teacher"), (
            f"Nothing trains, copies or updates the source networks {untrained}."
        )

    def test_default_estimator_can_be_replaced(self, name: str) -> None:
        settings = {**self.settings, "uncertainty": "entropy"}
        if not make_learner(name, settings=self.settings).method.estimator:
            with pytest.raises(octseg.OctsegError, match="uses no uncertainty estimator"):
                make_learner(name, settings=settings)
            return
        step = record_step(name, settings=settings)
        assert step.uncertainty, "The method sets `estimator`, but `views` returns no source to apply it to."
        assert step.unlabeled.isfinite()

    def test_step_is_capturable_as_cuda_graph(self, name: str) -> None:
        if self.eager:
            pytest.skip("the method runs eagerly")
        require_capturable(name, self.settings)
