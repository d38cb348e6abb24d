"""A narrow decoder on a ConvNeXt."""

from typing import Any, ClassVar

import timm
from pydantic import Field
from torch import Tensor

from octseg import OctsegError, PretrainedOptions
from octseg.plugins.backbones._layers import build_conv_bn_relu
from octseg.plugins.backbones._slim_decoder import WIDTHS, SlimDecoderBackbone
from octseg.plugins.backbones._timm import resolve_timm_weights


class SlimUNetOptions(PretrainedOptions):
    encoder: str = "convnext_tiny.fb_in22k_ft_in1k"
    """A timm ConvNeXt. On a CPU the default is convnext_atto.d2_in1k."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Spatial dropout probability before each head."""


class SlimUNet(SlimDecoderBackbone):
    """A ConvNeXt encoder, a stem for fine detail, and a narrow decoder with additive skip connections.

    No feature map has full resolution: the finest head predicts the logits of 2x2 pixels per half-resolution pixel.
    """

    Options = SlimUNetOptions
    cpu_defaults: ClassVar[dict[str, Any]] = {"encoder": "convnext_atto.d2_in1k"}
    multiple = 32
    encoder_rate, decoder_rate = 0.15, 3.0

    def __init__(self, options: SlimUNetOptions, classes: int, scales: int) -> None:
        super().__init__(options, classes, scales)
        if not options.encoder.startswith("convnext"):
            raise OctsegError(
                f"backbone.encoder = '{options.encoder}' is not a ConvNeXt. Use --backbone timm-unet for it."
            )
        with resolve_timm_weights(options.encoder, options) as weight_kwargs:
            self.encoder = timm.create_model(
                options.encoder, bool(weight_kwargs), features_only=True, in_chans=1, **weight_kwargs
            )
        self.stem = build_conv_bn_relu(1, WIDTHS[0], stride=2)
        self.build_decoder(self.encoder.feature_info.channels(), classes, scales, options.dropout)

    def encode(self, x: Tensor) -> list[Tensor]:
        return [self.stem(x), *self.encoder(x)]
