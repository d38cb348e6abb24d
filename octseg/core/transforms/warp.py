"""Random geometric warps that can be reapplied to predictions, labels and masks."""

import math
from dataclasses import dataclass
from typing import Self

import torch
from kornia.geometry.transform import remap
from torch import Tensor

from octseg.configs.settings import Geometry
from octseg.core.data.labels.classes import IGNORE


@dataclass(frozen=True)
class Warp:
    """One warp per scan. `x` and `y` (N, H, W) are each output pixel's source coordinates; the scan spans -1 to 1."""

    x: Tensor
    y: Tensor

    @classmethod
    def random(cls, geometry: Geometry, like: Tensor, columns: int | None = None) -> Self:
        """Sample a warp for each of the (N, C, H, W) images in `like`, with a random crop to `columns` columns."""
        batch_size, _, height, width = like.shape
        columns = min(columns or width, width)
        samples = iter(torch.rand(13, batch_size, 1, 1, device=like.device, dtype=like.dtype) * 2 - 1)
        x = (torch.arange(columns, device=like.device, dtype=like.dtype) * 2 + 1) / width - 1
        if columns < width:
            x = x + torch.rand(batch_size, 1, 1, device=like.device, dtype=like.dtype) * (2 - 2 * columns / width)
        y = ((torch.arange(height, device=like.device, dtype=like.dtype) * 2 + 1) / height - 1)[:, None]

        zoom = 1 + geometry.scale * next(samples)
        x, y = (axis / (zoom * (1 + geometry.stretch * next(samples))) for axis in (x, y))
        if geometry.flip:
            x = torch.where(next(samples) < 0, -x, x)
        if geometry.rotation:
            angle, aspect_ratio = math.radians(geometry.rotation) * next(samples), height / width
            x, y = angle.cos() * x - angle.sin() * y * aspect_ratio, angle.sin() * x / aspect_ratio + angle.cos() * y
        if geometry.quarter_turns:
            half_turn, quarter_turn = next(samples) < 0, next(samples) < 0
            x, y = torch.where(half_turn, -x, x), torch.where(half_turn, -y, y)
            x, y = torch.where(quarter_turn, -y, x), torch.where(quarter_turn, x, y)
        wave = torch.sin(math.pi * ((1 + 0.5 * next(samples)) * x + next(samples)))
        y = y + 2 * (geometry.tilt * next(samples) * x + geometry.bend * next(samples) * wave)
        x, y = (axis + 2 * geometry.shift * next(samples) for axis in (x, y))
        return cls(x.expand(batch_size, height, columns), y.expand(batch_size, height, columns))

    def __getitem__(self, index: slice) -> Self:
        return type(self)(self.x[index], self.y[index])

    def __call__(self, maps: Tensor, mode: str = "bilinear") -> Tensor:
        """Warp (N, C, H, W) images, logits or probabilities. Out-of-bounds pixels are 0."""
        return remap(maps, self.x, self.y, mode, "zeros", align_corners=False, normalized_coordinates=True)

    @property
    def valid(self) -> Tensor:
        """(N, H, W), true where the interpolation uses no out-of-bounds pixel."""
        height, width = self.x.shape[1:]
        return (self.x.abs() <= 1 - 0.998 / width) & (self.y.abs() <= 1 - 0.998 / height)

    def labels(self, labels: Tensor) -> Tensor:
        """Warp (N, H, W) class indices. Out-of-bounds pixels are `IGNORE`."""
        return torch.where(self.valid, self(labels[:, None].to(self.x.dtype), "nearest")[:, 0].long(), IGNORE)

    def mask(self, mask: Tensor) -> Tensor:
        """Warp an (N, H, W) validity mask. The result is true where all interpolated pixels are true."""
        return self(mask[:, None].to(self.x.dtype))[:, 0] > 0.999
