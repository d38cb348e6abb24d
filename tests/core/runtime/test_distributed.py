"""Distributed training and prediction with two gloo ranks on the loopback interface."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import octseg
from octseg.core.runs.tensor_files import read_tensors
from tests.helpers import list_built_in_names, snapshot_directory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="binds to Linux's loopback interface")


def launch_ranks(*arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, *launcher, "-m", *map(str, arguments)]
    return subprocess.run(
        command, env=environment, cwd=Path(__file__).parents[3], capture_output=True, text=True, timeout=400
    )


def read_model_bytes(run_directory):
    return (run_directory / "model.safetensors").read_bytes()


@pytest.fixture(scope="module")
def distributed_runs(phantom_manifest, tmp_path_factory):
    """A directory of two-rank runs. Each step asserts that the ranks have equal weights and different batches."""
    output_directory = tmp_path_factory.mktemp("ranks")
    result = launch_ranks("tests.core.runtime.train_ranks", "methods", phantom_manifest, output_directory)
    assert result.returncode == 0, result.stderr
    return output_directory


@pytest.mark.xdist_group("ranks")
def test_every_method_keeps_ranks_synchronized_and_resumes_exactly(distributed_runs):
    for method in list_built_in_names("methods"):
        expected = read_model_bytes(distributed_runs / method / "uninterrupted")
        assert read_model_bytes(distributed_runs / method / "resumed") == expected, method
    assert json.loads((distributed_runs / "early_stopped/summary.json").read_text())["steps"] < 200


@pytest.mark.xdist_group("ranks")
def test_killed_rank_fails_job_and_leaves_valid_checkpoint(distributed_runs, phantom_manifest, tmp_path):
    assert launch_ranks("tests.core.runtime.train_ranks", "killed_rank", phantom_manifest, tmp_path).returncode != 0
    assert read_tensors(tmp_path / "checkpoint.safetensors")[1]["history"]["step"] == 3
    with pytest.raises(octseg.OctsegError, match="started with 2 processes, not 1"):
        octseg.train(out=tmp_path, resume=True)
    resumed = launch_ranks("octseg", "train", "--resume", "--out", tmp_path)
    assert resumed.stdout.count("Saved") == 1, resumed.stderr
    assert read_model_bytes(tmp_path) == read_model_bytes(distributed_runs / "tcus/uninterrupted")


def test_ranks_exit_cleanly_immediately_after_last_collective():
    result = launch_ranks("tests.core.runtime.exit_ranks")
    assert result.returncode == 0, result.stderr


def test_predict_shards_inputs_and_gathers_failures(trained_run, phantom_manifest, tmp_path):
    images = shutil.copytree(phantom_manifest.parent / "images", tmp_path / "images")
    (images / "001.png").write_bytes(b"invalid")
    result = launch_ranks("octseg", "predict", trained_run.path, images, "--out", tmp_path / "two_ranks")
    octseg.predict(trained_run, images, tmp_path / "one_rank", device="cpu")
    assert (result.returncode != 0, "Wrote 13 masks" in result.stdout, "001.png" in result.stderr) == (True,) * 3
    single_rank_masks, two_rank_masks = (
        {path.name: mask for path, mask in snapshot_directory(tmp_path / name).items()}
        for name in ("one_rank", "two_ranks")
    )
    assert single_rank_masks == two_rank_masks
