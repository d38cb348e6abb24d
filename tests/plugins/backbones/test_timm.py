import pytest
import timm
import torch
from safetensors.torch import save_file

from octseg import OctsegError
from octseg.configs.settings import ComponentSettings
from octseg.core.networks.factory import build_network
from octseg.core.runtime.device import select_hardware
from octseg.plugins.backbones import _timm


@pytest.mark.parametrize("name", ["timm-unet", "smp"])
def test_local_weights_load_only_into_matching_encoder(name, tmp_path):
    state_dict, path = timm.create_model("resnet18").state_dict(), tmp_path / "w.safetensors"
    save_file(state_dict, path)
    network = build_network(ComponentSettings(name=name, weights=str(path)), 2, 1, select_hardware("cpu"))
    torch.testing.assert_close(next(network.parameters()), state_dict["conv1.weight"].sum(1, keepdim=True))
    with pytest.raises(OctsegError, match=r"w\.safetensors' does not match backbone\.encoder = 'resnet34'"):
        build_network(ComponentSettings(name=name, encoder="resnet34", weights=str(path)), 2, 1, network.hardware)


def test_download_error_suggests_local_weights_or_training_from_scratch(monkeypatch, caplog):
    def raise_connection_error(*arguments):
        raise ConnectionError

    monkeypatch.setattr(_timm, "try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr(_timm, "hf_hub_download", raise_connection_error)
    with pytest.raises(OctsegError, match=r"backbone\.weights=.*backbone\.pretrained=false"):
        build_network(ComponentSettings(name="denseunet"), 2, 1, select_hardware("cpu"))
    assert "Downloading" in caplog.text
