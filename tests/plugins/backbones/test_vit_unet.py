import pytest
import timm
import torch
from safetensors.torch import save_file

from octseg import OctsegError
from octseg.plugins.backbones.vit_unet import VitUNet, VitUNetOptions


def build_backbone(**options):
    return VitUNet(VitUNetOptions(**{"pretrained": False, "depth": 4} | options), classes=3, scales=1)


@pytest.mark.parametrize("encoder", ["vit_small_patch14_reg4_dinov2", "vit_tiny_patch16_224"])
def test_token_maps_match_timm_intermediates(encoder):
    backbone, images = build_backbone(encoder=encoder).eval(), torch.randn(1, 1, 256, 256)
    expected = backbone.encoder.forward_intermediates(images, 1, norm=True, intermediates_only=True)[0]
    torch.testing.assert_close(backbone.encode(images)[-1], expected)


def test_local_weights_initialize_kept_blocks(tmp_path):
    weights = timm.create_model("vit_tiny_patch16_224", num_classes=0).state_dict()
    save_file(weights, tmp_path / "vit.safetensors")
    backbone = build_backbone(encoder="vit_tiny_patch16_224", weights=str(tmp_path / "vit.safetensors"))
    assert len(backbone.encoder.blocks) == 4
    torch.testing.assert_close(backbone.encoder.blocks[3].mlp.fc1.weight, weights["blocks.3.mlp.fc1.weight"])


def test_frozen_blocks_receive_no_gradient():
    backbone = build_backbone(encoder="vit_tiny_patch16_224", frozen_blocks=2)
    sum(x.square().sum() for x in backbone.encode(torch.randn(2, 1, 32, 48))).backward()
    assert [block.mlp.fc1.weight.grad is None for block in backbone.encoder.blocks] == [True, True, False, False]
    assert backbone.encoder.pos_embed.grad is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "resnet18"}, "not a VisionTransformer"),
        ({"encoder": "vit_tiny_patch16_224", "depth": 13}, "12 blocks"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(OctsegError, match=message):
        build_backbone(**options)
