import numpy as np
import pytest
import torch

from octseg import Source, Target
from octseg.configs.settings import ComponentSettings
from octseg.core.method.estimator import build_estimator
from octseg.core.networks.factory import build_network
from octseg.core.runtime.device import select_hardware


def test_shared_trunk_runs_encoder_once_on_one_noisy_input():
    network = build_network(
        ComponentSettings(name="timm-unet", pretrained=False), 3, 1, select_hardware("cpu", "float32")
    )
    images, encoder_inputs, head_outputs = torch.rand(1, 1, 32, 32), [], []
    network.backbone.encoder.register_forward_pre_hook(lambda module, inputs: encoder_inputs.append(inputs[0]))
    network.backbone.heads[0].register_forward_hook(lambda module, inputs, output: head_outputs.append(output))
    estimator = build_estimator(ComponentSettings(name="shared-trunk"))
    uncertainty = estimator.uncertainty(Target(Source(images, pass_noise=0.1), network))
    [noisy_images], [logits] = encoder_inputs, head_outputs
    assert (len(noisy_images), len(logits)) == (1, 10)
    assert (noisy_images - (images - 0.25) / 0.25).std() == pytest.approx(0.1, rel=0.15)
    np.testing.assert_allclose(uncertainty.value[0], logits.double().softmax(1).numpy().var(0).sum(0), rtol=1e-2)
