"""The 2-D DenseUNet of the TCUS paper."""

from itertools import pairwise

import timm
from pydantic import Field
from torch import Tensor, nn

from octseg import Backbone, OctsegError, PretrainedOptions
from octseg.plugins.backbones._layers import build_conv_bn_relu, resize_and_convolve, resize_features
from octseg.plugins.backbones._timm import resolve_timm_weights


class DenseUNetOptions(PretrainedOptions):
    encoder: str = "densenet121.tv_in1k"
    """A timm DenseNet."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Dropout probability before the last BatchNorm."""


class DenseUNet(Backbone):
    """TCUS's network: a DenseNet encoder, and a decoder with additive skip connections."""

    Options = DenseUNetOptions
    max_scales = 5
    first_dropout = "heads"

    def __init__(self, options: DenseUNetOptions, classes: int, scales: int) -> None:
        super().__init__(options, classes, scales)
        if not options.encoder.startswith("densenet"):
            raise OctsegError(
                f"backbone.encoder = '{options.encoder}' is not a DenseNet. Use --backbone timm-unet for it."
            )
        with resolve_timm_weights(options.encoder, options) as weight_kwargs:
            self.encoder = timm.create_model(
                options.encoder, bool(weight_kwargs), features_only=True, in_chans=1, **weight_kwargs
            )
        *skip_widths, lateral_width, bottleneck_width = self.encoder.feature_info.channels()
        # Each block outputs as many channels as the skip connection that is added next.
        widths = [bottleneck_width, *reversed(skip_widths), skip_widths[0]]
        self.lateral = nn.Conv2d(lateral_width, bottleneck_width, 1)
        self.blocks = nn.ModuleList(build_conv_bn_relu(in_width, out_width) for in_width, out_width in pairwise(widths))
        self.last = nn.Conv2d(widths[-1], 64, 3, padding=1, bias=False)
        finest_head = nn.Sequential(
            nn.Dropout(options.dropout), nn.BatchNorm2d(64), nn.ReLU(inplace=True), nn.Conv2d(64, classes, 1)
        )
        self.heads = nn.ModuleList(
            [finest_head, *(nn.Conv2d(widths[-scale], classes, 1) for scale in range(1, scales))]
        )

    def encode(self, x: Tensor) -> list[Tensor]:
        return [x, *self.encoder(x)]

    def decode(self, features: list[Tensor], scales: int) -> list[Tensor]:
        image, *skips, deepest_skip, x = features
        maps = []
        for block, skip in zip(self.blocks, [self.lateral(deepest_skip), *reversed(skips)], strict=True):
            x = block(resize_features(x, skip.shape[2:]) + skip)
            maps.append(x)
        return [resize_and_convolve(x, image.shape[2:], self.last.weight), *reversed(maps)][:scales]
