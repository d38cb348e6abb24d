"""The small Dense-UNet of the U-SLS paper."""

import torch
from pydantic import Field
from torch import Tensor, nn

from octseg import Backbone, Options
from octseg.plugins.backbones._layers import build_conv_bn_relu, compute_feature_pyramid, resize_features

UNIT_COUNT, GROWTH_RATE = 4, 8
WIDTH = UNIT_COUNT * GROWTH_RATE


class DenseUNetLiteOptions(Options):
    dropout: float = Field(0.2, ge=0, lt=1)
    """Spatial dropout probability before each convolution except the first."""


class DenseBlock(nn.Module):
    """Four units, each applied to the input and the outputs of all earlier units. Outputs the units' 32 channels."""

    def __init__(self, in_channels: int, dropout: float, is_input_block: bool = False) -> None:
        super().__init__()
        self.units = nn.ModuleList(
            nn.Sequential(
                nn.Identity() if is_input_block and unit_index == 0 else nn.Dropout2d(dropout),
                build_conv_bn_relu(in_channels + unit_index * GROWTH_RATE, GROWTH_RATE),
            )
            for unit_index in range(UNIT_COUNT)
        )

    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for unit in self.units:
            maps.append(unit(torch.cat(maps, 1) if len(maps) > 1 else x))
        return torch.cat(maps[1:], 1)


class DenseUNetLite(Backbone):
    """U-SLS's network: seven dense blocks of four 8-filter units, with spatial dropout."""

    Options = DenseUNetLiteOptions
    max_scales = 4

    def __init__(self, options: DenseUNetLiteOptions, classes: int, scales: int) -> None:
        super().__init__(options, classes, scales)
        dropout = options.dropout
        self.encoder = nn.ModuleList(
            [DenseBlock(1, dropout, is_input_block=True), *(DenseBlock(WIDTH, dropout) for _ in range(3))]
        )
        self.decoder = nn.ModuleList(DenseBlock(2 * WIDTH, dropout) for _ in range(3))
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Dropout2d(dropout), nn.Conv2d(WIDTH, classes, 1)) for _ in range(scales)
        )

    def encode(self, x: Tensor) -> list[Tensor]:
        return compute_feature_pyramid(self.encoder, x)

    def decode(self, features: list[Tensor], scales: int) -> list[Tensor]:
        maps = [features[-1]]
        for block, skip in zip(self.decoder, reversed(features[:-1]), strict=True):
            maps.append(block(torch.cat([resize_features(maps[-1], skip.shape[2:]), skip], 1)))
        return maps[::-1][:scales]
