"""The contract tests for backbones."""

from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch

import octseg
from octseg.core.networks.backbone import resolve_backbone
from octseg.core.networks.factory import build_network, disable_pretrained_weights
from octseg.core.runtime.device import select_hardware
from octseg.core.training.setup.settings import resolve_new_settings
from octseg.testing.contract import Contract
from octseg.testing.runs import train_tiny_model


class BackboneContract(Contract):
    """Subclass this as `Test...` and set `backbone` to the entry-point name. No weights are downloaded."""

    kind = "backbones"
    backbone: ClassVar[str]
    distinct_passes: ClassVar[int] = 2
    """The minimum number of distinct outputs among 10 dropout passes."""

    @pytest.fixture
    def name(self) -> str:
        return self.backbone

    def create_network(self, name: str, scales: int | None = None) -> octseg.Network:
        """Build the backbone `name` with 3 classes and `scales` heads (default: as many as it supports, up to 4)."""
        backbone_settings = disable_pretrained_weights(
            resolve_new_settings([{"backbone": name, "device": "cpu"}, dict(self.settings)]).backbone
        )
        scales = scales or min(4, resolve_backbone(backbone_settings).cls.max_scales)
        hardware = select_hardware("cpu", "float32")
        with hardware.fork_rng(0):
            network = build_network(backbone_settings, 3, scales, hardware)
        assert isinstance(network.backbone.heads, torch.nn.ModuleList), "`heads` must be a ModuleList to be trained."
        assert len(network.backbone.heads) == scales, "Build exactly `scales` heads."
        return network

    @pytest.mark.parametrize("size", [(248, 248), (275, 800)])
    def test_forward_accepts_any_input_size(self, name: str, size: tuple[int, int]) -> None:
        network = self.create_network(name).eval()
        with torch.no_grad():
            logits_per_scale = network(torch.rand(1, 1, *size))
        assert [logits.shape for logits in logits_per_scale] == [(1, 3, *size)] * len(network.backbone.heads)
        assert not torch.allclose(logits_per_scale[0].sum(1), torch.ones(())), "Heads must return logits, not softmax."

    def test_every_parameter_receives_gradient(self, name: str) -> None:
        network = self.create_network(name, scales=1)
        network(torch.rand(2, 1, 40, 67))[0].square().mean().backward()
        assert [key for key, p in network.named_parameters() if p.requires_grad and p.grad is None] == []

    def test_passes_differ_only_by_dropout_from_first_dropout_onward(self, name: str) -> None:
        network, images = self.create_network(name), torch.rand(2, 1, 40, 48)
        with network.hardware.fork_rng(0):
            samples = network.sample(images[:1], 10)
        assert network.dropout_modules, "Monte Carlo passes need nn.Dropout or nn.Dropout2d modules."
        # Spatial dropout on few channels can sample the same mask twice.
        assert len(samples.unique(dim=0)) >= self.distinct_passes, (
            f"Fewer than distinct_passes={self.distinct_passes} of 10 passes differ. Check that the dropout is applied."
        )
        network.backbone.first_dropout = "encode"
        with network.hardware.fork_rng(0):
            full_pass_samples = network.sample(images[:1], 10)
        torch.testing.assert_close(
            full_pass_samples, samples, msg="There is dropout before the part that `first_dropout` names."
        )
        for module in network.dropout_modules:
            module.p = 0
        expected = network.infer(images).softmax(1)
        torch.testing.assert_close(network.sample(images, 3), expected.expand(3, -1, -1, -1, -1))

    def test_trained_model_reloads_and_predicts(self, name: str, phantom_manifest: Path, tmp_path: Path) -> None:
        run = train_tiny_model(
            phantom_manifest, tmp_path, self.settings, method="uamt", backbone=name, size="40x64", batch="1+1", steps=2
        )
        assert (
            octseg.evaluate(run, phantom_manifest, split="val", confident=False, device="cpu").mean_dice == run.val_dice
        )
        assert octseg.load(run, "cpu").predict(np.random.default_rng(0).random((41, 70))).shape == (41, 70)
