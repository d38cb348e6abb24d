"""Intensity and texture augmentation that simulates variation between scanners and between eyes."""

import torch
from kornia.filters import filter2d_separable
from torch import Tensor


def jitter(images: Tensor, strength: float = 1.0) -> Tensor:
    """Apply random blur or sharpening, gamma, gain, shadows, speckle and offset to (N, 1, H, W) `images` in [0, 1]."""
    if not strength:
        return images
    samples = iter(strength * (torch.rand(6, len(images), 1, 1, 1, device=images.device, dtype=images.dtype) * 2 - 1))
    kernel = torch.exp(-0.5 * torch.arange(-2, 3, device=images.device, dtype=images.dtype) ** 2)[None]
    blurred = filter2d_separable(images, kernel / kernel.sum(), kernel / kernel.sum(), "replicate")
    images = (images + next(samples) * (blurred - images)).clamp(0, 1)
    images = images ** torch.exp(0.5 * next(samples)) * (1 + 0.3 * next(samples))
    images = images * (1 - 0.5 * next(samples).abs() * _sample_shadows(images))
    images = images * (1 + 0.2 * next(samples) * torch.randn_like(images))
    return (images + 0.08 * next(samples)).clamp(0, 1)


def _sample_shadows(images: Tensor, shadow_count: int = 3) -> Tensor:
    """Return the (N, 1, 1, W) attenuation of `shadow_count` narrow column shadows, like those of blood vessels."""
    centers, widths = torch.rand(2, len(images), shadow_count, 1, 1, device=images.device, dtype=images.dtype)
    x = torch.linspace(0, 1, images.shape[3], device=images.device, dtype=images.dtype)
    return torch.exp(-(((x - centers) / (0.004 + 0.02 * widths)) ** 2)).amax(1, keepdim=True)
