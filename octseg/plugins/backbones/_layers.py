"""Layers and tensor operations that several backbones use."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional


def build_conv_bn_relu(in_channels: int, out_channels: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(inplace=True),
    )


def compute_feature_pyramid(blocks: nn.ModuleList, x: Tensor) -> list[Tensor]:
    """Return the output of each of `blocks`, applied in sequence to `x` with 2x2 max pooling between them."""
    features: list[Tensor] = []
    for block in blocks:
        features.append(block(functional.max_pool2d(features[-1], 2, ceil_mode=True) if features else x))
    return features


def resize_features(x: Tensor, size: Sequence[int], mode: str = "nearest-exact") -> Tensor:
    if x.shape[2:] == tuple(size):
        return x
    # Autocast would promote the result, and every tensor that is combined with it, to float32.
    with torch.autocast("cuda", enabled=False):
        return functional.interpolate(x, tuple(size), mode=mode)


def resize_and_convolve(x: Tensor, size: Sequence[int], weight: Tensor) -> Tensor:
    """Return the 3x3 convolution of `resize_features(x, size)` with `weight`.

    After exact 2x upsampling, the nine taps cover only four distinct pixels, so a transposed convolution with summed
    weights gives the same result in 4/9 of the operations. That is faster only if `x` is larger than `weight`.
    """
    if tuple(size) != (2 * x.shape[2], 2 * x.shape[3]) or x.shape[2] * x.shape[3] < len(weight):
        return functional.conv2d(resize_features(x, size), weight, padding=1)
    kernel = functional.pad(weight, (1, 1, 1, 1))
    kernel = kernel[:, :, 1:] + kernel[:, :, :-1]
    kernel = kernel[..., 1:] + kernel[..., :-1]
    return functional.conv_transpose2d(x, kernel.flip(2, 3).transpose(0, 1), stride=2, padding=1)
