import json

import numpy as np
import onnxruntime
import pytest
import torch

import octseg
from octseg.configs.settings import ComponentSettings
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.labels.layer_order import LayerOrder
from octseg.core.data.phantom import generate_phantom
from octseg.core.data.scans.pixels import resize_scan, to_uint8
from octseg.core.inference.model import Model, ModelCard
from octseg.core.inference.onnx_graph import preprocess_images
from octseg.core.networks.factory import build_network, disable_pretrained_weights
from octseg.core.runtime.device import select_hardware
from tests.helpers import list_built_in_names

SMALL_BACKBONE_OPTIONS = {"slim-unet": {"encoder": "convnext_atto"}}


def generate_scans(count, size):
    return np.stack([generate_phantom(np.random.default_rng(seed), size).pixels for seed in range(count)])


def assert_export_matches_predict(model_path, tmp_path):
    exported, model = octseg.export(model_path, tmp_path / "m.onnx"), octseg.load(model_path, "cpu")
    model.network.hardware = select_hardware("cpu", "float32")
    session = onnxruntime.InferenceSession(exported.path)
    for batch in (
        generate_scans(3, (131, 200)),
        generate_scans(1, (33, 57)),
        generate_scans(1, (496, 300)).astype(np.uint16) * 99 + 7,
    ):
        expected = model.predict(batch)
        assert np.unique_counts(expected).counts.max() < 0.95 * expected.size
        assert (session.run(None, {"image": batch[:, None].astype(np.float32)})[0] == expected).mean() >= 0.999
    return session


@pytest.mark.parametrize("backbone_name", list_built_in_names("backbones"))
def test_exported_backbone_matches_predict(backbone_name, tmp_path):
    backbone = disable_pretrained_weights(
        ComponentSettings(name=backbone_name, **SMALL_BACKBONE_OPTIONS.get(backbone_name, {}))
    )
    network = build_network(backbone, 3, 1, select_hardware("cpu", "float32"))
    for module in network.modules():
        module.momentum = 1.0  # one pass sets the BatchNorm statistics, so random weights predict all classes
    logits = network(torch.tensor(generate_scans(4, (64, 72)))[:, None] / 255)[0]
    bias = [parameter for key, parameter in network.backbone.heads.named_parameters() if key.endswith("bias")][-1]
    bias.data -= logits.mean((0, 2, 3)).repeat_interleave(len(bias) // 3)
    classes = ClassMap(names=("background", "a", "b"), values=((0,), (26,), (255,)))
    Model(network, ModelCard(backbone=backbone, scales=1, size=(64, 72), classes=classes)).save_weights(
        tmp_path / "m.safetensors"
    )
    assert_export_matches_predict(tmp_path / "m.safetensors", tmp_path)


def test_graph_preprocessing_matches_pillow_exactly():
    rng = np.random.default_rng(0)
    for _ in range(30):
        scan, size = rng.integers(3, 999, rng.integers(1, 300, 2)).astype(np.float32), tuple(rng.integers(32, 99, 2))
        np.testing.assert_array_equal(
            preprocess_images(torch.tensor(scan)[None, None], size)[0, 0], resize_scan(to_uint8(scan), size)
        )


def test_export_includes_mirroring_layer_order_and_class_names(trained_run, tmp_path):
    model = octseg.load(trained_run, "cpu")
    order = LayerOrder(layers=(2, 1, 3, 4), gaps=False)  # incorrect, so enforcing it changes many pixels
    Model(model.network, model.card.model_copy(update={"layers": order, "mirror": True})).save_weights(
        tmp_path / "m.safetensors"
    )
    batch = generate_scans(1, (64, 96))
    assert (octseg.load(tmp_path / "m.safetensors").predict(batch) != model.predict(batch)).mean() > 0.03
    metadata = assert_export_matches_predict(tmp_path / "m.safetensors", tmp_path).get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"])[-2:] == ["fluid", "drusen"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "m.safetensors"]
    assert b"site-packages" not in (tmp_path / "m.onnx").read_bytes()
    with pytest.raises(octseg.OctsegError, match="exists already"):
        octseg.export(trained_run, tmp_path / "m.onnx")
