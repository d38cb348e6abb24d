"""Assertions and file helpers shared by the fault tests."""

import json

import pytest
from safetensors import safe_open
from safetensors.torch import save_file

import octseg
from tests.helpers import snapshot_directory

RESULT_FILE_NAMES = ("model.safetensors", "metrics.csv", "split.csv", "summary.json")


def read_results(run_directory):
    """Return the bytes of each file in `RESULT_FILE_NAMES`."""
    return [(run_directory / name).read_bytes() for name in RESULT_FILE_NAMES]


def resume_and_read_results(run_directory, **train_arguments):
    return read_results(octseg.train(out=run_directory, resume=True, **train_arguments).path)


def assert_resume_is_rejected(run_directory, expected_message, **train_arguments):
    """Assert that resuming raises an error matching `expected_message` and modifies no file in `run_directory`."""
    snapshot = snapshot_directory(run_directory)
    with pytest.raises(octseg.OctsegError, match=expected_message):
        octseg.train(out=run_directory, resume=True, **train_arguments)
    assert snapshot_directory(run_directory) == snapshot


def edit_tensor_file(path, edit):
    """Apply `edit(tensors, header)` to `path`, and save it in format 1 (release 0.2.0), which has no checksum."""
    with safe_open(path, "pt") as file:
        header = json.loads(file.metadata()["octseg"]) | {"format": 1}
        tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
    header.pop("crc32", None)
    edit(tensors, header)
    save_file(tensors, path, {"octseg": json.dumps(header)})


def replace_bytes(path, old, new):
    """Replace the first occurrence of `old` in the file at `path`, which must contain it."""
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new, 1))
