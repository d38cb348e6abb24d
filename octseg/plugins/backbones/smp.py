"""Any architecture of segmentation_models.pytorch."""

from typing import Literal

import segmentation_models_pytorch as smp
from pydantic import Field
from torch import Tensor, nn

from octseg import Backbone, PretrainedOptions
from octseg.plugins.backbones._timm import resolve_timm_weights


class SmpOptions(PretrainedOptions):
    architecture: Literal[
        "unet", "unetplusplus", "manet", "linknet", "fpn", "pspnet", "deeplabv3", "deeplabv3plus", "pan", "upernet",
        "segformer",
    ] = "fpn"  # fmt: skip
    """unet, unetplusplus, manet, linknet, fpn, pspnet, deeplabv3, deeplabv3plus, pan, upernet or segformer."""
    encoder: str = "resnet18.a1_in1k"
    """A timm model."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Spatial dropout probability before the head."""


class Smp(Backbone):
    """Any other smp architecture on a timm encoder. It has one output scale."""

    Options = SmpOptions
    first_dropout = "decode"

    def __init__(self, options: SmpOptions, classes: int, scales: int) -> None:
        super().__init__(options, classes, scales)
        with resolve_timm_weights(options.encoder, options) as weight_kwargs:
            model = smp.create_model(
                options.architecture,
                f"tu-{options.encoder}",
                True if weight_kwargs else None,
                1,
                classes,
                **weight_kwargs,
            )
        self.multiple = 128 if options.architecture == "pan" else 32  # PAN pools its last feature map 3 more times
        self.encoder, self.decoder = model.encoder, model.decoder
        self.heads = nn.ModuleList([nn.Sequential(nn.Dropout2d(options.dropout), model.segmentation_head)])

    def encode(self, x: Tensor) -> list[Tensor]:
        return self.encoder(x)

    def decode(self, features: list[Tensor], scales: int) -> list[Tensor]:
        return [self.decoder(features)]
