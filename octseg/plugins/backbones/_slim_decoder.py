"""The narrow decoder that slim-unet and vit-unet share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from octseg import Backbone
from octseg.plugins.backbones._layers import build_conv_bn_relu, resize_features

WIDTHS = (32, 48, 64, 96)
"""Channel counts of the decoder's feature maps, at 1/2 to 1/16 of the input resolution."""


class SlimDecoderBackbone(Backbone):
    """A decoder with additive skip connections. `encode` returns a half-resolution map and four coarser ones."""

    max_scales = len(WIDTHS)
    first_dropout = "heads"

    def build_decoder(self, skip_channels: Sequence[int], class_count: int, scales: int, dropout: float) -> None:
        """Create the decoder and the heads. `skip_channels` are the widths of the four coarser encoder maps."""
        widths = (*WIDTHS, WIDTHS[-1])
        self.skips = nn.ModuleList(
            nn.Sequential(nn.Conv2d(channels, width, 1, bias=False), nn.BatchNorm2d(width))
            for channels, width in zip(skip_channels, widths[1:], strict=True)
        )
        self.narrow = nn.ModuleList(
            nn.Conv2d(in_width, out_width, 1) for in_width, out_width in zip(widths[1:], WIDTHS, strict=True)
        )
        self.blocks = nn.ModuleList(build_conv_bn_relu(width, width) for width in WIDTHS)
        self.heads = nn.ModuleList(
            _build_head(width, class_count, dropout, 1 if scale else 2) for scale, width in enumerate(WIDTHS[:scales])
        )

    def decode(self, features: list[Tensor], scales: int) -> list[Tensor]:
        skips = [features[0], *(skip(x) for skip, x in zip(self.skips, features[1:], strict=True))]
        maps = [skips.pop()]
        for narrow, block, skip in reversed(list(zip(self.narrow, self.blocks, skips, strict=True))):
            maps.append(block(resize_features(narrow(maps[-1]), skip.shape[2:], "bilinear") + skip))
        return maps[::-1][:scales]


def _build_head(width: int, class_count: int, dropout: float, upscale_factor: int) -> nn.Sequential:
    """Build a head that predicts `upscale_factor` x `upscale_factor` output pixels per input pixel.

    These pixels are initialized with equal weights, so that an untrained head has no checkerboard artifacts.
    """
    conv = nn.Conv2d(width, class_count * upscale_factor**2, 1)
    with torch.no_grad():
        for parameter in conv.parameters():
            parameter.copy_(parameter[:class_count].repeat_interleave(upscale_factor**2, 0))
    return nn.Sequential(nn.Dropout2d(dropout), conv, nn.PixelShuffle(upscale_factor))
