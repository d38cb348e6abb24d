"""The plain U-Net of semi-supervised medical segmentation papers."""

from itertools import pairwise

import torch
from pydantic import Field
from torch import Tensor, nn

from octseg import Backbone, Options
from octseg.plugins.backbones._layers import build_conv_bn_relu, compute_feature_pyramid, resize_features

DROPOUT_FACTORS = (0.1, 0.2, 0.4, 0.6, 1.0)
"""Factors on the `dropout` option, from the first encoder level to the deepest."""


class UNetOptions(Options):
    width: int = Field(16, ge=1, le=256)
    """Channels at full resolution. They double at each of four levels."""
    dropout: float = Field(0.5, ge=0, lt=1)
    """Dropout probability at the deepest level. It is lower at shallower levels."""


class UNet(Backbone):
    """The standard baseline: widths 16 to 256, trained from scratch."""

    Options = UNetOptions
    max_scales = 5

    def __init__(self, options: UNetOptions, classes: int, scales: int) -> None:
        super().__init__(options, classes, scales)
        widths = [options.width << level for level in range(5)]
        self.encoder = nn.ModuleList(
            nn.Sequential(
                build_conv_bn_relu(in_width, out_width),
                nn.Dropout(factor * options.dropout),
                build_conv_bn_relu(out_width, out_width),
            )
            for (in_width, out_width), factor in zip(pairwise([1, *widths]), DROPOUT_FACTORS, strict=True)
        )
        self.narrow = nn.ModuleList(nn.Conv2d(in_width, out_width, 1) for in_width, out_width in pairwise(widths[::-1]))
        self.decoder = nn.ModuleList(
            nn.Sequential(build_conv_bn_relu(in_width, out_width), build_conv_bn_relu(out_width, out_width))
            for in_width, out_width in pairwise(widths[::-1])
        )
        self.heads = nn.ModuleList(nn.Conv2d(width, classes, 3, padding=1) for width in widths[:scales])

    def encode(self, x: Tensor) -> list[Tensor]:
        return compute_feature_pyramid(self.encoder, x)

    def decode(self, features: list[Tensor], scales: int) -> list[Tensor]:
        maps = [features[-1]]
        for narrow, block, skip in zip(self.narrow, self.decoder, reversed(features[:-1]), strict=True):
            maps.append(block(torch.cat([resize_features(narrow(maps[-1]), skip.shape[2:], "bilinear"), skip], 1)))
        return maps[::-1][:scales]
