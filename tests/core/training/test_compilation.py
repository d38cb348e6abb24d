import functools
import tomllib

import pytest
import torch

from octseg.testing.runs import train_tiny_model


@pytest.mark.parametrize("method", ["tcus", "unimatch"])
def test_compile_traces_full_graphs_once_and_matches_eager_weights(method, phantom_manifest, tmp_path, monkeypatch):
    graphs = []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=record_graph, fullgraph=True))
    compiled_run, eager_run = (
        train_tiny_model(
            phantom_manifest, tmp_path / str(enabled), {"compile": enabled, "backbone.dropout": 0}, method=method
        )
        for enabled in (True, False)
    )
    assert 2 <= len(graphs) <= 3
    assert (compiled_run.path / "model.safetensors").read_bytes() == (eager_run.path / "model.safetensors").read_bytes()
    assert tomllib.loads((compiled_run.path / "config.toml").read_text())["compile"] is True


def test_compilation_failure_falls_back_to_eager_weights(phantom_manifest, tmp_path, monkeypatch, caplog):
    def fail_compilation(graph, inputs):
        raise RuntimeError("injected failure")

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=fail_compilation))
    fallback_run, eager_run = (
        train_tiny_model(phantom_manifest, tmp_path / str(enabled), {"compile": enabled}) for enabled in (True, False)
    )
    assert caplog.text.count("without compilation") == 1
    assert (fallback_run.path / "model.safetensors").read_bytes() == (eager_run.path / "model.safetensors").read_bytes()
