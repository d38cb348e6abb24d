import pytest
import torch

from octseg import OctsegError
from tests.plugins.backbones.networks import build_untrained_network


@pytest.mark.parametrize("architecture", ["unetplusplus", "deeplabv3plus", "pan", "pspnet", "segformer"])
def test_smp_architectures_output_logits_of_input_size(architecture):
    network = build_untrained_network("smp", architecture=architecture)
    assert network(torch.rand(2, 1, 70, 90))[-1].shape == (2, 3, 70, 90)


def test_smp_rejects_multiple_scales():
    with pytest.raises(OctsegError, match="needs 3 decoder scales"):
        build_untrained_network("smp", scales=3)
