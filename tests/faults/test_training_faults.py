"""Training with a non-finite loss, out-of-memory errors, degenerate predictions and the `spawn` start method."""

import pytest
import torch

import octseg
from octseg import OctsegError
from octseg.core.training import trainer
from octseg.core.training.step import Learner
from octseg.testing.runs import train_tiny_model
from tests.faults.checks import read_results, resume_and_read_results
from tests.faults.processes import requires_fork, run_training_process


def inject_nan_weights(learner):
    next(learner.networks["student"].parameters()).data.fill_(torch.nan)


def raise_gpu_out_of_memory(learner):
    raise torch.OutOfMemoryError


def raise_cpu_out_of_memory(learner):
    torch.empty(2**60, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("inject_fault", "expected_message"),
    [
        (inject_nan_weights, r"finite.*checkpoint is kept.*optimizer\.lr"),
        (raise_gpu_out_of_memory, "out of memory.*smaller --batch.*--resume"),
        (raise_cpu_out_of_memory, "out of memory.*smaller --batch.*--resume"),
    ],
)
def test_step_failure_reports_cause_and_preserves_last_checkpoint(
    inject_fault, expected_message, stopped_run, reference_run, monkeypatch
):
    original_checkpoint = (stopped_run / "checkpoint.safetensors").read_bytes()
    original_step = Learner.step

    def run_step_with_fault(self, *arguments):
        inject_fault(self)
        return original_step(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "CHECKPOINT_SECONDS", 0)
        patch.setattr(Learner, "step", run_step_with_fault)
        with pytest.raises(OctsegError, match=expected_message):
            octseg.train(out=stopped_run, resume=True)
    assert (stopped_run / "checkpoint.safetensors").read_bytes() == original_checkpoint
    assert resume_and_read_results(stopped_run) == read_results(reference_run)


def test_background_only_model_produces_warning_in_log_and_report(
    config_path, rendering_stubs, tmp_path, monkeypatch, caplog
):
    rendering_stubs.undo()
    original_step = Learner.step

    def run_step_with_background_bias(self, *arguments):
        metrics = original_step(self, *arguments)
        self.average.backbone.heads[0].bias[0] = 100
        return metrics

    monkeypatch.setattr(Learner, "step", run_step_with_background_bias)
    run = octseg.train(config=config_path, out=tmp_path, steps=2)
    assert "only background" in caplog.text
    assert "only background" in run.report.read_text("utf-8")


def test_fully_masked_unsupervised_loss_logs_warning(phantom_manifest, tmp_path, caplog):
    train_tiny_model(phantom_manifest, tmp_path, {"method.threshold": 1}, method="unimatch")
    assert "keeps no pixels" in caplog.text


@requires_fork
def test_spawned_process_produces_identical_results(stopped_run, reference_run, rendering_stubs):
    rendering_stubs.undo()
    exit_code, output = run_training_process(["--resume", "--out", stopped_run], start_method="spawn")
    assert exit_code == 0, output
    assert read_results(stopped_run) == read_results(reference_run)
