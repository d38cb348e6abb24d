import pytest
import torch

from tests.plugins.backbones.networks import build_untrained_network


@pytest.mark.parametrize(
    "encoder", ["convnext_atto", "vit_tiny_patch16_224", "mobilenetv3_small_050", "swin_tiny_patch4_window7_224"]
)
def test_timm_unet_encoders_output_logits_of_input_size(encoder):
    network = build_untrained_network("timm-unet", encoder=encoder)
    assert network(torch.rand(2, 1, 70, 90))[-1].shape == (2, 3, 70, 90)


def test_timm_unet_decode_matches_smp_decoder():
    backbone = build_untrained_network("timm-unet").backbone.double()
    features = backbone.encode(torch.rand(2, 1, 64, 96).double())
    torch.testing.assert_close(backbone.decode(features, 1)[0], backbone.decoder(features))
