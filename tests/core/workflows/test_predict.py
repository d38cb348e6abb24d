import json
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import octseg
from octseg import OctsegError
from octseg.core.data.phantom import generate_phantom
from octseg.testing.runs import train_tiny_model
from tests.helpers import (
    list_built_in_names,
    make_banded_mask,
    make_noise_image,
    save_image,
    snapshot_directory,
    write_data_directory,
)


def test_outputs_preserve_input_sizes_and_subdirectories(trained_run, tmp_path):
    shapes = {"a": (248, 248), "left/a": (275, 800), "left/b.1": (1024, 200), "tiny": (3, 1)}
    for name, shape in shapes.items():
        save_image(tmp_path / "in" / f"{name}.jpg", make_noise_image(0, shape))
    result = octseg.predict(trained_run, tmp_path / "in", tmp_path / "out", save_uncertainty=True)
    assert (len(result.masks), result.failures) == (4, {})
    for name, shape in shapes.items():
        for directory in ("out", "out/uncertainty"):
            assert np.asarray(Image.open(tmp_path / directory / f"{name}.png")).shape == shape


def test_mask_is_identical_for_files_arrays_and_bit_depths(trained_run, phantom_manifest, tmp_path):
    path = phantom_manifest.parent / "images/012.png"
    scan, model = np.asarray(Image.open(path)), octseg.load(trained_run)
    mask = np.asarray(Image.open(octseg.predict(trained_run, path, tmp_path).masks[0]))
    assert len(np.unique(mask)) > 2
    for variant in (scan, scan.astype(np.uint16) * 257, scan / 255, np.stack([scan] * 3, -1), scan[..., None]):
        np.testing.assert_array_equal(model.predict(variant), mask)
    np.testing.assert_array_equal(model.predict(scan[None]), mask[None])
    with pytest.raises(OctsegError, match="shape"):
        model.predict(scan[0])


def test_masks_use_training_mask_colors(tmp_path):
    colors = [(0, 0, 0), (255, 0, 0), (0, 128, 255)]
    color_run = train_tiny_model(write_data_directory(tmp_path / "data", [make_banded_mask(colors)]), tmp_path / "run")
    assert set(map(tuple, octseg.load(color_run).predict(make_noise_image(1)).reshape(-1, 3).tolist())) <= set(colors)


@pytest.mark.parametrize("estimator", sorted(set(list_built_in_names("uncertainty")) - {"none"}))
def test_uncertainty_is_higher_on_misclassified_pixels(trained_run, phantom_manifest, estimator):
    scan, ground_truth = (
        np.asarray(Image.open(phantom_manifest.parent / directory / "012.png")) for directory in ("images", "masks")
    )
    [(_, prediction)] = octseg.load(trained_run).segment([("key", scan)], estimator)
    is_misclassified = prediction.labels != ground_truth
    assert prediction.uncertainty[is_misclassified].mean() > prediction.uncertainty[~is_misclassified].mean()


def test_predict_requires_overwrite_and_never_replaces_inputs(trained_run, tmp_path):
    scan = save_image(tmp_path / "in/a.png", make_noise_image(0))
    other_scan = save_image(tmp_path / "other/a.png", make_noise_image(1))
    octseg.predict(trained_run, scan, tmp_path / "out")
    before = snapshot_directory(tmp_path)
    for inputs, out, overwrite, message in [
        (scan, "out", False, "exists already"),
        (scan, "in", True, "overwrite the input scans"),
        (scan.parent, "in/masks", True, "inside the input directory"),
        ([scan, other_scan], "new", True, "both be written"),
        (tmp_path / "missing", "new", True, "no file or directory"),
    ]:
        with pytest.raises(OctsegError, match=message):
            octseg.predict(trained_run, inputs, tmp_path / out, overwrite=overwrite)
    assert snapshot_directory(tmp_path) == before
    assert octseg.predict(trained_run, other_scan, tmp_path / "out", overwrite=True).masks == [tmp_path / "out/a.png"]


def test_invalid_inputs_are_rejected_before_model_loading(tmp_path):
    scan = save_image(tmp_path / "a.png", make_noise_image(0))
    (tmp_path / "empty").mkdir()
    (tmp_path / "model.safetensors").write_text("loading this would fail")
    for inputs, out, message in [
        (tmp_path / "missing", tmp_path / "out", "no file or directory"),
        (tmp_path / "empty", tmp_path / "out", r"empty contains no scans \(.*\.png"),
        (scan, scan, "is a file"),
    ]:
        with pytest.raises(OctsegError, match=message):
            octseg.predict(tmp_path, inputs, out)


def test_standalone_model_file_matches_run(trained_run, tmp_path):
    model_path = shutil.copy(trained_run.path / "model.safetensors", tmp_path / "standalone.safetensors")
    np.testing.assert_array_equal(
        octseg.load(model_path).predict(make_noise_image(0)), octseg.load(trained_run).predict(make_noise_image(0))
    )


@pytest.mark.parametrize(
    ("header_overrides", "message"),
    [
        ({"format": 99}, "newer format"),
        ({"backbone": {"name": "timm-unet", "encoder": "hf-hub:untrusted/model"}}, "not a timm model"),
        ({"scales": 2}, "Cannot load"),
    ],
)
def test_load_rejects_invalid_model_header(trained_run, tmp_path, header_overrides, message):
    with safe_open(trained_run.path / "model.safetensors", "pt") as file:
        header = json.loads(file.metadata()["octseg"]) | {"format": 1} | header_overrides
    save_file(
        load_file(trained_run.path / "model.safetensors"),
        tmp_path / "model.safetensors",
        {"octseg": json.dumps(header)},
    )
    with pytest.raises(OctsegError, match=message):
        octseg.load(tmp_path)


def test_flattening_model_predicts_in_scan_frame_and_background_outside_band(trained_run):
    phantom = generate_phantom(np.random.default_rng(100), (48, 72))
    vitreous = np.tile(phantom.pixels[:4], (6, 1))
    model = octseg.load(trained_run, "cpu")
    [(_, original), (_, shifted)] = model.segment(
        enumerate([np.vstack([phantom.pixels, vitreous]), np.vstack([vitreous, phantom.pixels])]), "entropy"
    )
    assert (shifted.labels[24:] == original.labels[:48]).mean() > 0.95
    assert (shifted.labels[24:] == phantom.labels).mean() > 0.7
    assert not shifted.labels[:16].any()
    assert not shifted.uncertainty[:16].any()
    assert shifted.uncertainty[shifted.labels > 0].min() > 0
