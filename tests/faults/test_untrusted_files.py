"""An untrusted model file cannot execute code, read other files, access the network or trigger a huge allocation."""

import os
import socket
import sys
from unittest.mock import Mock

import pytest
import timm
import torch

import octseg
from octseg import OctsegError
from octseg.core.runs import model_file
from octseg.plugins.backbones import _timm
from octseg.testing.runs import train_tiny_model
from tests.faults.checks import edit_tensor_file


class PicklePayload:
    """Creates the directory `marker_path` when it is unpickled."""

    def __init__(self, marker_path):
        self.marker_path = marker_path

    def __reduce__(self):
        return os.mkdir, (str(self.marker_path),)


@pytest.fixture(autouse=True)
def network_guard(monkeypatch):
    """Mock the Hugging Face Hub and socket functions, and fail the test if any of them is called."""
    network_mock = Mock(side_effect=OSError)
    for function_name in ("hf_hub_download", "try_to_load_from_cache"):
        monkeypatch.setattr(_timm, function_name, network_mock)
    monkeypatch.setattr(socket, "getaddrinfo", network_mock)
    monkeypatch.setattr(socket.socket, "connect", network_mock)
    yield
    network_mock.assert_not_called()


def load_with_edited_card(run_directory, **card_fields):
    edit_tensor_file(run_directory / "model.safetensors", lambda _, header: header.update(card_fields))
    return octseg.load(run_directory, "cpu")


@pytest.mark.parametrize("use_zip_format", [True, False])
@pytest.mark.parametrize("file_name", ["model.pt", "model.pth", "model.safetensors"])
def test_pickled_weights_are_rejected_without_unpickling(file_name, use_zip_format, phantom_manifest, tmp_path):
    weights_path = tmp_path / file_name
    torch.save(PicklePayload(tmp_path / "marker"), weights_path, _use_new_zipfile_serialization=use_zip_format)
    with pytest.raises(OctsegError, match="not written by octseg"):
        octseg.load(weights_path)
    with pytest.raises(OctsegError, match=r"backbone\.weights"):
        train_tiny_model(
            phantom_manifest, tmp_path / "run", {"backbone.weights": str(weights_path)}, backbone="timm-unet"
        )
    assert not (tmp_path / "marker").exists()


def test_pickled_checkpoint_is_rejected_without_unpickling(stopped_run, tmp_path):
    torch.save(PicklePayload(tmp_path / "marker"), stopped_run / "checkpoint.safetensors")
    with pytest.raises(OctsegError, match="not written by octseg"):
        octseg.train(out=stopped_run, resume=True)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize("backbone", ["timm-unet", "smp", "slim-unet", "denseunet"])
def test_encoder_name_cannot_reference_hub_or_local_path(backbone, finished_run, tmp_path, monkeypatch):
    monkeypatch.setattr(timm, "create_model", create_model_mock := Mock())
    sources = ["hf-hub:a/b", "hf_hub:a/b", f"local-dir:{tmp_path}", "a/resnet18", str(tmp_path)]
    tagged_names = [f"{model_name}.{source}" for source in sources for model_name in ("convnext_atto", "densenet121")]
    for encoder in [*sources, *tagged_names]:
        with pytest.raises(OctsegError, match=r"Cannot load.*not a (timm model|ConvNeXt|DenseNet)"):
            load_with_edited_card(finished_run, backbone={"name": backbone, "encoder": encoder})
    create_model_mock.assert_not_called()


@pytest.mark.parametrize("backbone", ["timm-unet", "smp"])
def test_model_card_cannot_request_pretrained_weights(backbone, finished_run, monkeypatch):
    monkeypatch.setattr(timm, "create_model", create_model_mock := Mock(side_effect=ValueError("create_model called")))
    monkeypatch.setattr(_timm, "safe_open", safe_open_mock := Mock())
    backbone_settings = {"name": backbone, "pretrained": True, "weights": str(finished_run / "x.safetensors")}
    with pytest.raises(OctsegError, match="create_model called"):
        load_with_edited_card(finished_run, backbone=backbone_settings)
    for call in create_model_mock.call_args_list:
        assert not (any(call.args[1:]) or call.kwargs.get("pretrained") or "pretrained_cfg_overlay" in call.kwargs)
    safe_open_mock.assert_not_called()


@pytest.mark.parametrize(
    ("backbone_settings", "expected_message"),
    [
        ({"name": "untrusted_module"}, "no backbone named"),
        ({"name": "untrusted_module:Backbone"}, "no backbone named"),
        ({"name": "smp", "architecture": "untrusted_module"}, "architecture"),
        ({"name": "timm-unet", "checkpoint_path": "untrusted_module.py"}, "Unknown setting"),
    ],
)
def test_model_card_cannot_import_module(backbone_settings, expected_message, finished_run, monkeypatch):
    (finished_run / "untrusted_module.py").touch()
    monkeypatch.syspath_prepend(finished_run)
    with pytest.raises(OctsegError, match=expected_message):
        load_with_edited_card(finished_run, backbone=backbone_settings)
    assert "untrusted_module" not in sys.modules


def make_class_fields(class_count, **overrides):
    class_indices = range(class_count)
    return {
        "classes": {"names": [*map(str, class_indices)], "values": [[index] for index in class_indices], **overrides}
    }


@pytest.mark.parametrize(
    ("card_fields", "expected_message"),
    [
        ({"backbone": {"name": "unet", "width": 10**6}}, "backbone.width"),
        ({"backbone": {"name": "unet", "width": 256}}, "do not match"),
        ({"backbone": {"name": "slim-unet", "encoder": "convnext_xxlarge"}}, "do not match"),
        ({"backbone": {"name": "timm-unet", "encoder": "vit_huge_patch14_224"}}, "do not match"),
        ({"backbone": {"name": "timm-unet", "encoder": "beit_large_patch16_224"}}, "Cannot build"),
        ({"backbone": {"name": "smp", "encoder": "regnety_2560"}}, "do not match"),
        ({"size": [10**6, 10**6]}, "size"),
        ({"size": [0, -1]}, "size"),
        ({"scales": 10**9}, "scales"),
        ({"scales": -1}, "scales"),
        (make_class_fields(10**4), "classes"),
        (make_class_fields(7, values=[[0]]), "classes"),
        (make_class_fields(7, values=[[]] * 7), "classes"),
        (make_class_fields(7, values=[["#invalid"]] * 7), "classes"),
        (make_class_fields(7, palette=[999] * 7), "classes"),
        ({"layers": {"layers": [1, 99]}}, "layers"),
        ({"layers": {"layers": [1, 2] * 10**4}}, "layers"),
    ],
)
def test_invalid_model_card_is_rejected_before_network_allocation(
    card_fields, expected_message, finished_run, monkeypatch
):
    original_build_network = model_file.build_network

    def build_on_meta_device_only(*arguments):
        assert torch.get_default_device().type == "meta"
        return original_build_network(*arguments)

    monkeypatch.setattr(model_file, "build_network", build_on_meta_device_only)
    with pytest.raises(OctsegError, match=f"Cannot load.*{expected_message}"):
        load_with_edited_card(finished_run, **card_fields)


def test_load_accepts_class_values_valid_only_for_volumes(finished_run):
    card_fields = make_class_fields(7, values=[[0], [-1], [70000], [3], [4], [5], [6]])
    edit_tensor_file(finished_run / "model.safetensors", lambda _, header: header.update(card_fields))
    model = octseg.load(finished_run)
    assert model.classes.volume_values[:3] == (0, -1, 70000)
    with pytest.raises(octseg.OctsegError, match="Predict on volumes"):
        model.predict(torch.rand(32, 48).numpy())
