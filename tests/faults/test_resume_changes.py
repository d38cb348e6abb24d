"""`--resume` rejects changed data and settings, and its error message identifies the change."""

import os
import shutil
import sys
import tomllib

import numpy as np
import pytest
import torch
from PIL import Image

import octseg
from octseg.plugins.methods.strip_match import StripMatch
from octseg.testing.runs import interrupt_training, train_tiny_model
from tests.faults.checks import (
    assert_resume_is_rejected,
    edit_tensor_file,
    read_results,
    replace_bytes,
    resume_and_read_results,
)
from tests.helpers import make_banded_mask, make_noise_image, save_image, write_data_directory


def modify_pixel(path):
    """Flip a bit of a pixel in row 1, which downsampling from 48 to 32 rows skips."""
    pixels = np.array(Image.open(path))
    pixels[1, 1] ^= 1
    save_image(path, pixels)


def add_scan(manifest):
    save_image(manifest.parent / "images/new.png", make_noise_image(0))
    manifest.write_text(manifest.read_text() + "images/new.png,,new,train\n")


def rename_scan(manifest):
    (manifest.parent / "images/005.png").rename(manifest.parent / "images/five.png")
    replace_bytes(manifest, b"images/005.png", b"images/five.png")


def add_description_line(manifest, line):
    replace_bytes(manifest.parent / "dataset.toml", b"[classes]", line + b"\n[classes]")


DATA_CHANGE_BY_MESSAGE = {
    "005.png has different pixels": lambda manifest: modify_pixel(manifest.parent / "images/005.png"),
    "001.png has a different mask": lambda manifest: modify_pixel(manifest.parent / "masks/001.png"),
    "002.png has a different mask": lambda manifest: shutil.copy(
        manifest.parent / "masks/001.png", manifest.parent / "masks/002.png"
    ),
    "009.png has a different mask": lambda manifest: modify_pixel(manifest.parent / "masks/009.png"),
    "003.png had its mask added or removed": lambda manifest: replace_bytes(manifest, b"masks/003.png", b""),
    "new.png was added": add_scan,
    "005.png was removed": lambda manifest: replace_bytes(manifest, b"images/005.png,,phantom5,train", b""),
    "005.png was removed; images/five.png was added": rename_scan,
    "003.png is in a different split": lambda manifest: replace_bytes(manifest, b"phantom3,train", b"phantom3,val"),
    "005.png is grouped with different scans": lambda manifest: replace_bytes(manifest, b"phantom5", b"phantom4"),
    "classes.names was .*fluid.* now .*cyst": lambda manifest: replace_bytes(
        manifest.parent / "dataset.toml", b"fluid", b"cyst"
    ),
    "classes.ignore was .* now .*9": lambda manifest: add_description_line(manifest, b"ignore = 9"),
    "layers was .* now .*RPE.*choroid": lambda manifest: add_description_line(manifest, b'layers = ["RPE", "choroid"]'),
}


@pytest.mark.parametrize("expected_message", DATA_CHANGE_BY_MESSAGE)
def test_resume_rejects_changed_data(expected_message, stopped_run, copied_manifest):
    DATA_CHANGE_BY_MESSAGE[expected_message](copied_manifest)
    assert_resume_is_rejected(stopped_run, f"data has changed.*{expected_message}.*Restore it", data=copied_manifest)


def test_resume_rejects_changed_data_when_checkpoint_has_no_provenance(stopped_run, copied_manifest):
    edit_tensor_file(stopped_run / "checkpoint.safetensors", lambda _, header: header.pop("origin"))
    modify_pixel(copied_manifest.parent / "images/005.png")
    assert_resume_is_rejected(stopped_run, r"data has changed.*005\.png", data=copied_manifest)


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        (b"steps = 8", b"steps = 9", "steps was 8 and is now 9"),
        (b"seed = 0", b"seed = 1", "seed was 0 and is now 1"),
        (b"seed = 0", b'seed = 0\nlabeled = "2"', "labeled was None and is now 2"),
        (b"lr = 0.001", b"lr = 0.01", "optimizer.lr was 0.001 and is now 0.01"),
        (b"width = 2", b"width = 4", "backbone.width was 2 and is now 4"),
        (b"every = 3", b"", "validation.every was 3 and is now None"),
    ],
)
def test_resume_rejects_edited_config(old, new, expected_message, stopped_run):
    replace_bytes(stopped_run / "config.toml", old, new)
    assert_resume_is_rejected(stopped_run, rf"config\.toml has changed.*{expected_message}")


def test_resume_rejects_conflicting_setting(stopped_run):
    assert_resume_is_rejected(stopped_run, r"method\.favor is 1\.0, not 3\.0", settings={"method.favor": 3})


def test_resume_accepts_and_stores_new_machine_settings(stopped_run, reference_run, copied_manifest):
    replace_bytes(stopped_run / "config.toml", b'device = "cpu"', b'device = "cuda:99"')
    replace_bytes(stopped_run / "config.toml", b"compile = false", b"compile = true")
    replace_bytes(stopped_run / "config.toml", b"phantoms.csv", b"missing.csv")
    machine_arguments = {"device": "cpu", "settings": {"compile": False, "graph": False}}
    assert_resume_is_rejected(stopped_run, r"not at .*missing\.csv.*add --data", **machine_arguments)
    assert resume_and_read_results(stopped_run, data=copied_manifest, **machine_arguments) == read_results(
        reference_run
    )
    stored_settings = tomllib.loads((stopped_run / "config.toml").read_text())
    expected = {"data": str(copied_manifest), "device": "cpu", "compile": False, "graph": False}
    assert {key: stored_settings[key] for key in expected} == expected


def test_resume_without_checkpoint_restarts_on_moved_data(stopped_run, reference_run, copied_manifest):
    (stopped_run / "checkpoint.safetensors").unlink()
    replace_bytes(stopped_run / "config.toml", b"phantoms.csv", b"missing.csv")
    assert resume_and_read_results(stopped_run, data=copied_manifest) == read_results(reference_run)


def test_evaluate_recognizes_modified_training_scan_by_path(tmp_path):
    data_directory = write_data_directory(tmp_path / "data", [make_banded_mask([0, 1])])
    run = train_tiny_model(data_directory, tmp_path / "run")
    modify_pixel(data_directory / "images/0.png")
    with pytest.raises(octseg.OctsegError, match="trained on 1 of these scans"):
        octseg.evaluate(run, data_directory)
    assert len(octseg.evaluate(run, shutil.copytree(data_directory, tmp_path / "copy")).scans) == 1


def test_resume_of_finished_run_rejects_different_data_path(finished_run, copied_manifest):
    assert_resume_is_rejected(finished_run, "data is .*, not ", data=copied_manifest)


def test_resume_rejects_method_with_changed_state_dict(stopped_run, monkeypatch):
    original_init = StripMatch.__init__

    def init_with_extra_buffer(self, options, task):
        original_init(self, options, task)
        self.register_buffer("extra_buffer", torch.zeros(3))

    monkeypatch.setattr(StripMatch, "__init__", init_with_extra_buffer)
    assert_resume_is_rejected(stopped_run, r"method\.extra_buffer is missing.*install the version")


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms reject these file names")
def test_resume_accepts_file_names_with_invalid_utf8_or_line_separator(tmp_path):
    data_directory = write_data_directory(tmp_path / "data", [make_banded_mask([0, 1])])
    for seed, file_name in enumerate([os.fsdecode(b"caf\xe9.png"), "two\u2028lines.png"], 5):
        save_image(data_directory / "images" / file_name, make_noise_image(seed))
    interrupt_training(data_directory, tmp_path / "run", 3)
    assert octseg.train(out=tmp_path / "run", resume=True).steps == 4
