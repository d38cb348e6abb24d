"""Complete training runs: stored files, early stopping, resuming and rejected arguments."""

import shutil
import tomllib

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import octseg
from octseg import OctsegError
from octseg.core.data.dataset import load_dataset
from octseg.core.training import trainer
from octseg.core.training.validation import validate_model
from octseg.testing.runs import interrupt_training, train_tiny_model
from tests.helpers import (
    make_banded_mask,
    make_noise_image,
    read_rows,
    save_image,
    snapshot_directory,
    write_data_directory,
)


def read_model_bytes(run):
    return (run.path / "model.safetensors").read_bytes()


def test_training_learns_and_evaluate_reproduces_val_dice(trained_run, phantom_manifest):
    dice_by_step = {
        int(row["step"]): float(row["val/dice"])
        for row in read_rows(trained_run.path / "metrics.csv")
        if row["val/dice"]
    }
    assert trained_run.val_dice == dice_by_step[trained_run.shipped_step] == max(dice_by_step.values()) > 0.3
    assert octseg.evaluate(trained_run, phantom_manifest, split="val").mean_dice == trained_run.val_dice
    assert (trained_run.path / "overlay.png").exists()


def test_stored_config_reproduces_time_budgeted_run(phantom_manifest, tmp_path):
    timed_run = train_tiny_model(phantom_manifest, tmp_path / "a", minutes=0.03, method="usls", size=None, batch=None)
    config = tomllib.loads((timed_run.path / "config.toml").read_text())
    assert (config["steps"], config["size"], config["method"]["alpha"]) == (timed_run.steps, [64, 64], 2)
    repeated_run = octseg.train(config=timed_run.path / "config.toml", out=tmp_path / "b")
    assert read_model_bytes(repeated_run) == read_model_bytes(timed_run)


def test_seed_changes_weights_and_preserves_global_rng_state(phantom_manifest, tmp_path):
    rng_state = torch.get_rng_state()
    first_run = train_tiny_model(phantom_manifest, tmp_path / "a", seed=1)
    second_run = train_tiny_model(phantom_manifest, tmp_path / "b", seed=2)
    assert read_model_bytes(first_run) != read_model_bytes(second_run)
    assert torch.equal(rng_state, torch.get_rng_state())


def test_demo_trains_without_data_and_stores_phantoms(tmp_path):
    demo_run = train_tiny_model(None, tmp_path / "demo")
    evaluation = octseg.evaluate(demo_run, demo_run.path / "phantoms/phantoms.csv", confident=False)
    assert demo_run.test_dice == evaluation.mean_dice


def test_training_accepts_single_labeled_scan(tmp_path):
    data_directory = write_data_directory(tmp_path / "data", [make_banded_mask([0, 255])], unlabeled=0)
    run = train_tiny_model(data_directory, tmp_path / "run", batch="3+3")
    assert (run.steps, run.shipped_step, run.val_dice) == (4, 4, None)


def test_validation_only_class_warns_and_trains(tmp_path, caplog):
    write_data_directory(tmp_path, [make_banded_mask([0, 1]), make_banded_mask([0, 1, 2])])
    (tmp_path / "m.csv").write_text("image,mask,split\nimages/0.png,masks/0.png,train\nimages/1.png,masks/1.png,val")
    assert 0 <= train_tiny_model(tmp_path / "m.csv", tmp_path / "run", method="usls").val_dice <= 1
    assert "No labeled training scan contains class 'class 2'" in caplog.text


def test_early_stopping_saves_best_weights(phantom_manifest, tmp_path, monkeypatch, caplog):
    scores, validated_weights = iter([0.1, 0.5, 0.4, 0.3]), []

    def fake_validate_model(model, dataset):
        validated_weights.append({name: tensor.clone() for name, tensor in model.network.state_dict().items()})
        return dict.fromkeys(["val/dice", "val/dice_present"], next(scores)) | {"val/foreground": 0.0}

    monkeypatch.setattr(trainer, "validate_model", fake_validate_model)
    run = train_tiny_model(
        phantom_manifest, tmp_path, {"validation.every": 2, "validation.patience": 2}, steps=20, method="supervised"
    )
    assert (run.steps, run.shipped_step, run.val_dice) == (8, 4, 0.5)
    torch.testing.assert_close(octseg.load(run, "cpu").network.state_dict(), validated_weights[1])
    assert "only background" in caplog.text


def test_first_stage_can_provide_best_weights_but_not_stop_early(phantom_manifest, tmp_path, monkeypatch):
    scores = iter([0.5, 0.1, 0.1, 0.1, 0.2, 0.3])
    monkeypatch.setattr(
        trainer, "validate_model", lambda *_: dict.fromkeys(["val/dice", "val/dice_present"], next(scores))
    )
    run = train_tiny_model(
        phantom_manifest, tmp_path, {"validation.every": 2, "validation.patience": 2}, steps=16, method="strip-match"
    )
    assert (run.steps, run.shipped_step) == (12, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "already contains a run"),
        ({"overwrite": True, "method": "usls", "steps": 1}, "2 stages"),
        ({"overwrite": True, "method": "usls", "settings": {"backbone.dropout": 0}}, "needs dropout"),
        ({"overwrite": True, "method": "tcus", "settings": {"method.scales": 9}}, "9 decoder scales"),
        ({"overwrite": True, "batch": "2+0"}, "needs unlabeled scans"),
        ({"overwrite": True, "method": "supervised", "batch": "1+0", "size": "32x32", "backbone": "smp"}, "BatchNorm"),
        ({"overwrite": True, "method": "usls-cached", "uncertainty": "variance"}, "only the mean"),
        ({"overwrite": True, "labeled": 99}, "more than the 4"),
        ({"overwrite": True, "device": "cuda:99"}, "not available"),
        ({"overwrite": True, "steps": 3, "minutes": 1}, "not both"),
        ({"resume": True, "method": "supervised", "steps": 7}, "steps is 60, not 7"),
        ({"resume": True, "method": "cps", "steps": 60}, "method.name is supervised, not cps"),
    ],
)
def test_rejected_arguments_leave_existing_run_unchanged(trained_run, phantom_manifest, arguments, message):
    snapshot = snapshot_directory(trained_run.path)
    with pytest.raises(OctsegError, match=message):
        train_tiny_model(phantom_manifest, trained_run.path, **arguments)
    assert snapshot_directory(trained_run.path) == snapshot


def test_overwrite_replaces_only_run_files_in_run_directory(phantom_manifest, tmp_path):
    train_tiny_model(phantom_manifest, tmp_path / "run")
    (tmp_path / "run/notes.txt").write_text("user content")
    assert train_tiny_model(phantom_manifest, tmp_path / "run", steps=2, overwrite=True).steps == 2
    assert (tmp_path / "run/notes.txt").read_text() == "user content"
    (tmp_path / "config.toml").write_text("unrelated = 1")
    with pytest.raises(OctsegError, match="is not a run"):
        train_tiny_model(phantom_manifest, tmp_path, overwrite=True)


def test_overwrite_does_not_delete_training_data(phantom_manifest, tmp_path):
    train_tiny_model(phantom_manifest, tmp_path, steps=2)
    data_directory = shutil.copytree(phantom_manifest.parent, tmp_path / "phantoms")
    with pytest.raises(OctsegError, match="contains the data"):
        train_tiny_model(data_directory / phantom_manifest.name, tmp_path, overwrite=True)
    (tmp_path / "outside.csv").write_text("image,mask\nphantoms/images/000.png,phantoms/masks/000.png\n")
    with pytest.raises(OctsegError, match="contains the data"):
        train_tiny_model(tmp_path / "outside.csv", tmp_path, overwrite=True)


def test_resume_leaves_finished_run_unchanged(trained_run):
    snapshot = snapshot_directory(trained_run.path)
    assert octseg.train(out=trained_run.path, resume=True) == trained_run
    assert snapshot_directory(trained_run.path) == snapshot


def test_run_files_escape_formulas_and_omit_patient_ids(tmp_path):
    save_image(tmp_path / "=1+1.png", make_noise_image(0))
    save_image(tmp_path / "mask.png", make_banded_mask([0, 1]))
    (tmp_path / "m.csv").write_text("image,mask,patient\n=1+1.png,mask.png,SECRET-7")
    run = train_tiny_model(tmp_path / "m.csv", tmp_path / "run")
    assert read_rows(run.path / "split.csv")[0]["image"] == "./=1+1.png"
    assert not any(b"SECRET-7" in content for content in snapshot_directory(run.path).values())


def test_selection_metric_excludes_classes_absent_from_validation(trained_run, phantom_manifest, tmp_path, caplog):
    data_directory = shutil.copytree(phantom_manifest.parent, tmp_path / "data")
    for name in ("009.png", "010.png"):
        mask = np.asarray(Image.open(data_directory / "masks" / name))
        save_image(data_directory / "masks" / name, np.where(mask == 4, 0, mask))
    model = octseg.load(trained_run)
    metrics = validate_model(
        model, load_dataset(data_directory / phantom_manifest.name, lambda _: model.card.scan_size)
    )
    assert "No validation scan contains class 'choroid'" in caplog.text
    assert metrics["val/dice/choroid"] == 0
    assert metrics["val/dice_present"] > metrics["val/dice"]


def test_resume_keeps_reduced_learning_rate_of_pretrained_encoder(phantom_manifest, tmp_path):
    save_file(timm.create_model("convnext_atto").state_dict(), tmp_path / "w.safetensors")
    settings = {"backbone.encoder": "convnext_atto", "backbone.weights": str(tmp_path / "w.safetensors")}
    arguments = {"method": "supervised", "backbone": "timm-unet", "settings": settings}
    reference_run = train_tiny_model(phantom_manifest, tmp_path / "reference", **arguments)
    interrupt_training(phantom_manifest, tmp_path / "interrupted", 2, **arguments)
    (tmp_path / "w.safetensors").unlink()
    resumed_run = octseg.train(out=tmp_path / "interrupted", resume=True)
    assert read_model_bytes(resumed_run) == read_model_bytes(reference_run)


def test_vitreous_class_disables_automatic_flattening(phantom_manifest, tmp_path):
    data_directory = shutil.copytree(phantom_manifest.parent, tmp_path / "data")
    for path in (data_directory / "masks").iterdir():
        save_image(path, np.maximum(np.asarray(Image.open(path)), np.arange(48, dtype=np.uint8)[:, None] < 8))
    manifest = data_directory / phantom_manifest.name
    run = train_tiny_model(manifest, tmp_path / "automatic")
    assert tomllib.loads((run.path / "config.toml").read_text())["flatten"] is False
    assert read_model_bytes(run) == read_model_bytes(train_tiny_model(manifest, tmp_path / "off", {"flatten": False}))
    with pytest.raises(octseg.OctsegError, match="labels extend far beyond the tissue"):
        train_tiny_model(manifest, tmp_path / "on", {"flatten": True})
