"""A corrupt file in a run directory raises an error with the file name and a recovery hint. No file is deleted."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import octseg
from octseg import OctsegError
from octseg.core.runs.tensor_files import FORMAT, read_tensors, write_tensors
from tests.faults.checks import (
    assert_resume_is_rejected,
    edit_tensor_file,
    read_results,
    replace_bytes,
    resume_and_read_results,
)


def flip_bit(content, byte_index, bit_index=0):
    modified_content = bytearray(content)
    modified_content[byte_index] ^= 1 << bit_index
    return bytes(modified_content)


FILE_CORRUPTIONS = {
    "truncated": lambda content: content[: len(content) // 2 - 20],
    "empty": lambda content: b"",
    "random bytes": lambda content: np.random.default_rng(0).bytes(len(content)),
    "zeroed": lambda content: bytes(len(content)),
}
TENSOR_FILE_CORRUPTIONS = FILE_CORRUPTIONS | {
    "tensor bit flip": lambda content: flip_bit(content, -1000),
    "header bit flip": lambda content: flip_bit(content, content.index(b'size\\": [32') + 10),
}
parametrize_tensor_corruptions = pytest.mark.parametrize(
    "corruption", TENSOR_FILE_CORRUPTIONS.values(), ids=list(TENSOR_FILE_CORRUPTIONS)
)
parametrize_text_corruptions = pytest.mark.parametrize(
    "corruption", FILE_CORRUPTIONS.values(), ids=list(FILE_CORRUPTIONS)
)


def corrupt_file(path, corruption):
    path.write_bytes(corruption(path.read_bytes()))


def find_4d_tensor_name(tensors, prefix):
    return next(name for name, tensor in tensors.items() if name.startswith(prefix) and tensor.ndim == 4)


@parametrize_tensor_corruptions
def test_resume_rejects_corrupt_checkpoint(corruption, stopped_run):
    corrupt_file(stopped_run / "checkpoint.safetensors", corruption)
    assert_resume_is_rejected(stopped_run, r"checkpoint\.safetensors is damaged.*delete it, and --resume starts")


@parametrize_tensor_corruptions
def test_load_and_resume_reject_corrupt_model(corruption, finished_run):
    corrupt_file(finished_run / "model.safetensors", corruption)
    with pytest.raises(OctsegError, match=r"model\.safetensors is damaged.*Copy it again"):
        octseg.load(finished_run)
    assert_resume_is_rejected(finished_run, r"model\.safetensors is damaged.*Copy it again")


def test_read_tensors_raises_or_returns_original_values_after_bit_flip(tmp_path):
    tensors, path = {"a": torch.arange(6.0).view(2, 3), "b": torch.tensor(7)}, tmp_path / "file"
    write_tensors(path, tensors, {"step": 3})
    content = path.read_bytes()
    for byte_index in range(len(content)):
        path.write_bytes(flip_bit(content, byte_index, byte_index % 8))
        try:
            loaded_tensors, header = read_tensors(path)
        except OctsegError as error:
            assert "damaged" in str(error) or b'format\\": 2' not in path.read_bytes()
        else:
            assert header == {"step": 3}
            torch.testing.assert_close(loaded_tensors, tensors, rtol=0, atol=0)


def test_write_tensors_produces_standard_safetensors_for_any_dtype_and_layout(tmp_path):
    tensors = {str(dtype): torch.ones(3, 1).to(dtype) for dtype in (torch.float64, torch.bfloat16, torch.bool)}
    tensors |= {"empty": torch.ones(0, 2), "strided": torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)}
    write_tensors(tmp_path / "file", tensors, {})
    for loaded_tensors in (load_file(tmp_path / "file"), read_tensors(tmp_path / "file")[0]):
        torch.testing.assert_close(loaded_tensors, tensors, rtol=0, atol=0)


TENSOR_EDIT_BY_MESSAGE = {
    "is missing": lambda tensors, name: tensors.pop(name),
    "is unexpected": lambda tensors, name: tensors.update({f"{name}2": torch.ones(1)}),
    "has the shape": lambda tensors, name: tensors.update({name: torch.ones(1)}),
}


@pytest.mark.parametrize("expected_message", TENSOR_EDIT_BY_MESSAGE)
@pytest.mark.parametrize("tensor_group", ["learner", "moments", "best"])
def test_resume_rejects_checkpoint_with_mismatched_tensors(tensor_group, expected_message, stopped_run):
    edit = TENSOR_EDIT_BY_MESSAGE[expected_message]
    edit_tensor_file(
        stopped_run / "checkpoint.safetensors",
        lambda tensors, _: edit(tensors, find_4d_tensor_name(tensors, tensor_group)),
    )
    assert_resume_is_rejected(stopped_run, f"does not match.*{expected_message}.*delete it")


@pytest.mark.parametrize("expected_message", TENSOR_EDIT_BY_MESSAGE)
def test_load_rejects_model_with_mismatched_tensors(expected_message, finished_run):
    edit = TENSOR_EDIT_BY_MESSAGE[expected_message]
    edit_tensor_file(
        finished_run / "model.safetensors", lambda tensors, _: edit(tensors, find_4d_tensor_name(tensors, ""))
    )
    with pytest.raises(OctsegError, match=f"(?s)do not match.*{expected_message}.*Copy it again"):
        octseg.load(finished_run)


@pytest.mark.parametrize(
    "edit",
    [
        lambda tensors, header: header.pop("history"),
        lambda tensors, header: header.update(history={}),
        lambda tensors, header: header.update(origin=[1]),
        lambda tensors, header: header.update(format="one"),
        lambda tensors, header: header["history"].update(step="five"),
        lambda tensors, header: header["history"].update(step=-1),
        lambda tensors, header: header["history"].update(step=99),
        lambda tensors, header: header["history"].update(rows=[{"loss": 1.0}]),
        lambda tensors, header: header["history"].update(best_step=1),
        lambda tensors, header: tensors.update(extra=torch.ones(1)),
        lambda tensors, header: [tensors.pop(name) for name in list(tensors) if name.startswith("best")],
        lambda tensors, header: [tensors.pop(name) for name in list(tensors) if name.startswith("moments")],
    ],
)
def test_resume_rejects_malformed_checkpoint(edit, stopped_run):
    edit_tensor_file(stopped_run / "checkpoint.safetensors", edit)
    assert_resume_is_rejected(stopped_run, r"checkpoint\.safetensors .*is damaged.*delete it")


def test_newer_file_format_is_rejected_with_upgrade_hint(stopped_run):
    for file_name in ("model.safetensors", "checkpoint.safetensors"):
        edit_tensor_file(stopped_run / file_name, lambda _, header: header.update(format=FORMAT + 1))
    with pytest.raises(OctsegError, match=r"model\.safetensors has a newer format.*Upgrade"):
        octseg.load(stopped_run)
    assert_resume_is_rejected(stopped_run, r"checkpoint\.safetensors has a newer format.*Upgrade")
    replace_bytes(stopped_run / "config.toml", b"format = ", b"format = 9")
    assert_resume_is_rejected(stopped_run, r"config\.toml has a newer format.*Upgrade")


@parametrize_text_corruptions
def test_resume_rejects_corrupt_config(corruption, stopped_run):
    corrupt_file(stopped_run / "config.toml", corruption)
    assert_resume_is_rejected(stopped_run, r"(?s)config\.toml.*(Restore it|Revert the change)")


def test_evaluate_detects_training_scans_despite_corrupt_config(finished_run, copied_manifest):
    (finished_run / "config.toml").write_bytes(b"")
    copied_manifest.write_text(copied_manifest.read_text().replace(",train", ",test"))
    with pytest.raises(OctsegError, match="--split train"):
        octseg.evaluate(finished_run, copied_manifest)


@parametrize_text_corruptions
def test_resume_and_evaluate_reject_corrupt_split(corruption, stopped_run, phantom_manifest):
    corrupt_file(stopped_run / "split.csv", corruption)
    assert_resume_is_rejected(stopped_run, r"split\.csv is damaged.*Delete it")
    with pytest.raises(OctsegError, match=r"split\.csv.*Restore it"):
        octseg.evaluate(stopped_run, phantom_manifest)


def test_resume_regenerates_missing_split_and_corrupt_model(stopped_run, reference_run):
    (stopped_run / "split.csv").unlink()
    corrupt_file(stopped_run / "model.safetensors", FILE_CORRUPTIONS["random bytes"])
    assert resume_and_read_results(stopped_run) == read_results(reference_run)


@pytest.mark.parametrize(
    "corruption", [*FILE_CORRUPTIONS.values(), lambda _: b"[]", lambda content: content.replace(b": 8", b': "x"')]
)
def test_resume_rejects_corrupt_summary(corruption, finished_run):
    corrupt_file(finished_run / "summary.json", corruption)
    assert_resume_is_rejected(finished_run, r"summary\.json is damaged.*Restore it")


@pytest.mark.parametrize("file_name", ["summary.json", "split.csv", "model.safetensors", "config.toml"])
def test_report_rejects_run_with_corrupt_file(file_name, finished_run):
    corrupt_file(finished_run / file_name, FILE_CORRUPTIONS["random bytes"])
    with pytest.raises(OctsegError, match=file_name.partition(".")[0]):
        octseg.report(finished_run, device="cpu")


def test_resume_preserves_model_of_finished_run_without_summary(finished_run):
    (finished_run / "summary.json").unlink()
    assert_resume_is_rejected(finished_run, r"has finished, but summary\.json is missing.*--overwrite")
