"""smp's U-Net decoder on a timm encoder."""

import timm
import torch
from pydantic import Field
from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder
from torch import Tensor, nn
from torch.nn import functional

from octseg import Backbone, PretrainedOptions
from octseg.plugins.backbones._layers import build_conv_bn_relu, resize_and_convolve, resize_features
from octseg.plugins.backbones._timm import resolve_timm_weights

WIDTHS = (256, 128, 64, 32, 16)
STEM_WIDTH = 32


class TimmUNetOptions(PretrainedOptions):
    encoder: str = "resnet18.a1_in1k"
    """A timm model with feature maps, such as convnext_tiny or vit_small_patch14_dinov2."""
    dropout: float = Field(0.1, ge=0, lt=1)
    """Spatial dropout probability before each head."""


class TimmUNet(Backbone):
    """A U-Net decoder on any timm encoder, ResNet-18 by default.

    An encoder without a half-resolution feature map gets a small parallel stem, and the feature maps of a
    non-hierarchical transformer are resampled to a pyramid.
    """

    Options = TimmUNetOptions
    max_scales = 5
    first_dropout = "heads"

    def __init__(self, options: TimmUNetOptions, classes: int, scales: int) -> None:
        super().__init__(options, classes, scales)
        name = options.encoder
        with resolve_timm_weights(name, options) as weight_kwargs:
            size_kwargs = {"dynamic_img_size": True} if name.startswith(("vit_", "deit", "eva")) else {}
            size_kwargs |= {"strict_img_size": False} if name.startswith("swin") else {}
            self.encoder = timm.create_model(
                name, bool(weight_kwargs), features_only=True, in_chans=1, **size_kwargs, **weight_kwargs
            )
            channels, strides = self.encoder.feature_info.channels(), self.encoder.feature_info.reduction()
            self.multiple = max(strides)
            self.channels_last = getattr(self.encoder, "output_fmt", None) == "NHWC"
            with torch.no_grad():  # an encoder with a fixed input size fails here, before training
                self.encoder.eval()(torch.zeros(1, 1, 3 * self.multiple, 5 * self.multiple))
        if any(isinstance(module, nn.Dropout) and module.p for module in self.encoder.modules()):
            self.first_dropout = "encode"  # type: ignore[assignment]
        if not any(isinstance(module, nn.BatchNorm2d) for module in self.encoder.modules()):
            self.encoder_rate = 0.1  # without BatchNorm, the full learning rate would destroy the pretrained weights
        self.feature_indices = [_find_feature_index(strides, stride) for stride in (4, 8, 16, 32)]
        self.stem = (
            None
            if 2 in strides
            else nn.Sequential(build_conv_bn_relu(1, STEM_WIDTH, 2), build_conv_bn_relu(STEM_WIDTH, STEM_WIDTH))
        )
        if not self.stem:
            self.feature_indices.insert(0, _find_feature_index(strides, 2))
        skip_widths = [1, *([STEM_WIDTH] if self.stem else []), *(channels[index] for index in self.feature_indices)]
        self.decoder = UnetDecoder(skip_widths, WIDTHS)
        self.heads = nn.ModuleList(
            nn.Sequential(nn.Dropout2d(options.dropout), nn.Conv2d(width, classes, 1))
            for width in WIDTHS[::-1][:scales]
        )
        self.encoder.train()

    def encode(self, x: Tensor) -> list[Tensor]:
        maps = [y.permute(0, 3, 1, 2) if self.channels_last else y for y in self.encoder(x)]
        pyramid = [x, *([self.stem(x)] if self.stem else []), *(maps[index] for index in self.feature_indices)]
        return [
            resize_features(y, [-(-side >> level) for side in x.shape[2:]], "bilinear")
            for level, y in enumerate(pyramid)
        ]

    def decode(self, features: list[Tensor], scales: int) -> list[Tensor]:
        maps = [features[-1]]
        for block, skip in zip(self.decoder.blocks, reversed(features[:-1]), strict=True):
            # smp's block, with its first convolution split over the two inputs to avoid concatenating them
            (conv, norm, relu), width = block.conv1, maps[-1].shape[1]
            x = resize_and_convolve(maps[-1], skip.shape[2:], conv.weight[:, :width])
            if skip is not features[0]:
                x = x + functional.conv2d(skip, conv.weight[:, width:], padding=1)
            maps.append(block.conv2(relu(norm(x))))
        return maps[::-1][:scales]


def _find_feature_index(strides: list[int], stride: int) -> int:
    """Return the index of the encoder feature map whose entry in `strides` is nearest to `stride`.

    All feature maps of a non-hierarchical transformer have the same stride, so a larger `stride` selects a deeper one.
    """
    if len(set(strides)) == 1:
        return round((stride.bit_length() - 3) / 3 * (len(strides) - 1))
    return min(reversed(range(len(strides))), key=lambda index: abs(strides[index].bit_length() - stride.bit_length()))
