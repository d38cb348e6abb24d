"""CutMix-style masks, and pasting between scans."""

import torch
from torch import Tensor


def random_boxes(
    like: Tensor, area: tuple[float, float] = (0.02, 0.4), chance: float = 0.5, aspect: float = 0.3
) -> Tensor:
    """Return (N, H, W) masks for the (N, C, H, W) images `like`, each with one box with probability `chance`.

    A box covers a fraction of the image in the range `area`. Its aspect ratio differs from the image's by a factor
    between `aspect` and 1 / `aspect`.
    """
    batch_size, _, height, width = like.shape
    apply_sample, area_sample, aspect_sample, top, left = torch.rand(5, batch_size, 1, 1, device=like.device)
    side, stretch = (area[0] + (area[1] - area[0]) * area_sample).sqrt(), aspect ** (aspect_sample - 0.5)
    row_mask = _create_interval_mask(top, side * stretch, height).mT
    column_mask = _create_interval_mask(left, side / stretch, width)
    return (apply_sample < chance) & row_mask & column_mask


def random_strips(like: Tensor, width: tuple[float, float] = (0.2, 0.6), chance: float = 0.5) -> Tensor:
    """Return (N, H, W) masks for the (N, C, H, W) images `like`, each with one strip with probability `chance`.

    A strip consists of adjacent whole A-scans and covers a fraction of the image in the range `width`.
    """
    apply_sample, width_sample, left = torch.rand(3, len(like), 1, 1, device=like.device)
    column_mask = _create_interval_mask(left, width[0] + (width[1] - width[0]) * width_sample, like.shape[3])
    return ((apply_sample < chance) & column_mask).expand(-1, like.shape[2], -1)


def _create_interval_mask(start: Tensor, length: Tensor, pixel_count: int) -> Tensor:
    offsets = (torch.arange(pixel_count, device=start.device) + 0.5) / pixel_count - start * (1 - length.clamp(max=1))
    return (offsets >= 0) & (offsets < length)


def paste(base: Tensor, other: Tensor, boxes: Tensor) -> Tensor:
    """Return `other` inside the (N, H, W) masks `boxes` and `base` outside. Both are (N, H, W) or (N, C, H, W)."""
    return torch.where(boxes if base.ndim == 3 else boxes[:, None], other, base)
