import random
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

import octseg
from octseg.core.training import cuda_graph
from octseg.core.training.step import Learner
from octseg.testing.runs import interrupt_training, train_tiny_model
from tests.helpers import list_built_in_names, read_rows

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


class StatefulPlugin(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.count, self.history, self.rng = 0, [], np.random.default_rng(0)
        self.register_buffer("mean", torch.zeros(3, device="meta"))


@pytest.mark.parametrize(
    ("action", "expected_keys"),
    [
        (lambda plugin: torch.rand(1), ["torch's CPU generator"]),
        (lambda plugin: random.random(), ["Python's generator"]),
        (lambda plugin: np.random.rand(), ["NumPy's generator"]),
        (lambda plugin: plugin.rng.random(), ["StatefulPlugin.rng"]),
        (lambda plugin: setattr(plugin, "count", plugin.count + 1), ["StatefulPlugin.count"]),
        (lambda plugin: plugin.history.append(1), ["StatefulPlugin.history"]),
        (lambda plugin: setattr(plugin, "mean", plugin.mean + 1), ["StatefulPlugin._buffers"]),
        (lambda plugin: plugin.mean.add_(1), []),
    ],
)
def test_snapshot_detects_host_state_changes(action, expected_keys):
    plugin = StatefulPlugin()
    state_before = cuda_graph.snapshot_host_state([plugin])
    action(plugin)
    assert cuda_graph.find_changed_keys(state_before, cuda_graph.snapshot_host_state([plugin])) == expected_keys


def read_losses(run):
    return [float(row["loss"]) for row in read_rows(run.path / "metrics.csv")]


@requires_cuda
@pytest.mark.parametrize("method", list_built_in_names("methods"))
def test_graph_replay_and_resume_match_eager_losses(method, phantom_manifest, tmp_path, caplog):
    """Both runs use the same seeds, so a captured random number, learning rate or ramp would change the losses."""
    arguments = {"method": method, "device": "cuda", "steps": 40}
    eager_run = train_tiny_model(
        phantom_manifest, tmp_path / "eager", {"graph": False, "precision": "float32"}, **arguments
    )
    interrupt_training(phantom_manifest, tmp_path / "graph", 25, settings={"precision": "float32"}, **arguments)
    graphed_run = octseg.train(out=tmp_path / "graph", resume=True)
    assert "eagerly" not in caplog.text
    assert read_losses(graphed_run) == pytest.approx(read_losses(eager_run), rel=0.01)


@requires_cuda
@pytest.mark.parametrize("compiled", [False, True])
def test_optimized_training_matches_eager_float32_losses(compiled, phantom_manifest, tmp_path, caplog):
    arguments = {"device": "cuda", "steps": 60, "batch": "8+8"}
    eager_run = train_tiny_model(
        phantom_manifest, tmp_path / "eager", {"graph": False, "precision": "float32"}, **arguments
    )
    optimized_run = train_tiny_model(phantom_manifest, tmp_path / "optimized", {"compile": compiled}, **arguments)
    assert "eagerly" not in caplog.text
    assert read_losses(optimized_run) == pytest.approx(read_losses(eager_run), rel=0.1)


def test_capture_failure_runs_each_step_once_eagerly(monkeypatch):
    """The CUDA API is mocked, so this covers only the control flow."""
    cuda, step_function, report_fallback = MagicMock(), MagicMock(return_value={}), MagicMock()
    cuda.graph.side_effect = RuntimeError("injected failure")
    monkeypatch.setattr(cuda_graph.torch, "cuda", cuda)
    graphed_step = cuda_graph.GraphedStep(step_function, [], report_fallback)
    for _ in range(8):
        graphed_step()
    assert (step_function.call_count, cuda.graph.call_count) == (8, 1)
    report_fallback.assert_called_once_with("its capture failed (injected failure)")


@requires_cuda
def test_capture_failure_matches_eager_losses(phantom_manifest, tmp_path, monkeypatch, caplog):
    compute_loss = Learner.compute_loss

    def read_loss_during_capture(learner, batch):
        loss = compute_loss(learner, batch)
        if torch.cuda.is_current_stream_capturing():
            loss.terms["supervised"].item()  # invalidates the capture
        return loss

    monkeypatch.setattr(Learner, "compute_loss", read_loss_during_capture)
    fallback_run, eager_run = (
        train_tiny_model(
            phantom_manifest, tmp_path / str(graph), {"graph": graph, "precision": "float32"}, device="cuda", steps=40
        )
        for graph in (True, False)
    )
    assert caplog.text.count("eagerly") == 1
    assert read_losses(fallback_run) == pytest.approx(read_losses(eager_run), rel=0.01)
