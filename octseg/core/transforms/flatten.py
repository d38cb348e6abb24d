"""Flatten the retina: resample a band around its center line, which is estimated without labels.

Depths and offsets are fractions of the scan's height, from 0 at its top edge to 1 at its bottom edge.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from octseg.configs.options import Options
from octseg.configs.settings import Fraction
from octseg.core.data.labels.classes import IGNORE
from octseg.core.transforms.tissue import get_pixel_centers, locate_tissue

OVERSAMPLING = 2
"""Scan rows per network row, so that a band of half the scan's height is sampled without upscaling."""
MIN_MARGIN, MAX_MARGIN = 0.04, 0.2
STRAY_FRACTION = 0.001
"""The fraction of a mask's foreground that is ignored on each side, so that stray pixels do not widen every band."""


def get_scan_size(network_size: tuple[int, int], flatten: bool) -> tuple[int, int]:
    """Return the size at which whole scans are held for a network input of `network_size`."""
    return network_size[0] * (OVERSAMPLING if flatten else 1), network_size[1]


class Band(Options):
    """The band of a model. Each scan's band covers its tissue and `margin`, and at least `above` and `below`."""

    above: Fraction
    below: Fraction
    margin: Fraction

    @classmethod
    def from_labels(cls, scans: Iterable[tuple[Tensor, Tensor]]) -> Self | None:
        """Fit a band that contains the foreground of `scans`, which are pairs of an (H, W) image and its labels.

        Return None if the foreground reaches more than `MAX_MARGIN` past the tissue, as a vitreous class does.
        """
        tissue, labeled = torch.stack([_measure_labeled_scan(image, labels) for image, labels in scans], -1)
        margin = max(MIN_MARGIN, (labeled - tissue).max().item() + MIN_MARGIN / 2)
        if margin > MAX_MARGIN:
            return None
        above, below = (torch.maximum(tissue, labeled) + MIN_MARGIN).amin(1).clamp(max=1).tolist()
        return cls(above=round(above, 3), below=round(below, 3), margin=round(margin, 3))


@dataclass(frozen=True)
class Flattening:
    """The band of each scan in a batch: its (N, 1, W) top edge, and its (N, 1, 1) height."""

    top: Tensor
    height: Tensor

    @classmethod
    def from_images(cls, images: Tensor, band: Band) -> Self:
        """Locate the band in (N, 1, H, W) images. A scan whose band would be as high as itself is kept whole."""
        center, (above, below) = locate_tissue(images)
        above, below = (above + band.margin).clamp(min=band.above), (below + band.margin).clamp(min=band.below)
        top = _resize_line(center, images.shape[3]) - above
        return cls(top * (above + below < 1), (above + below).clamp(max=1))

    def to_scan_rows(self, x: Tensor, y: Tensor) -> Tensor:
        """Return the scans' y for the (N, h, w) coordinates `x`, `y` in the bands. All span -1 to 1, as in `Warp`."""
        top = _sample_maps(self.top[:, None], x, torch.zeros_like(x))[:, 0]
        return 2 * top + (y + 1) * self.height - 1

    def flatten_images(self, images: Tensor) -> Tensor:
        """Return the (N, C, H / OVERSAMPLING, W) bands of `images`, with 0 outside the scans."""
        y = self.top + get_pixel_centers(images.shape[2] // OVERSAMPLING, images)[:, None] * self.height
        return _sample_maps(images, self._get_columns(y), 2 * y - 1, "zeros")

    def restore_maps(self, maps: Tensor, fill: Tensor | float) -> Tensor:
        """Return (N, C, h, W) `maps` of the bands in the frame of the scans, with `fill` outside the bands."""
        y = 2 * (get_pixel_centers(maps.shape[2] * OVERSAMPLING, maps)[:, None] - self.top) / self.height - 1
        return _sample_maps(maps, self._get_columns(y), y).where(y.abs()[:, None] <= 1, fill)

    def _get_columns(self, like: Tensor) -> Tensor:
        return (2 * get_pixel_centers(like.shape[2], like) - 1).expand_as(like)


def apply_band(images: Tensor, band: Band | None) -> tuple[Tensor, Flattening | None]:
    """Return the network's inputs for (N, 1, H, W) `images`, and their flattening if there is a `band`."""
    if not band:
        return images, None
    flattening = Flattening.from_images(images, band)
    return flattening.flatten_images(images), flattening


def _measure_labeled_scan(image: Tensor, labels: Tensor) -> Tensor:
    """Return the (tissue or labels, above or below) extents from the center line of an (H, W) `image`."""
    center, tissue = locate_tissue(image[None, None])
    offsets = get_pixel_centers(len(labels), center)[:, None] - _resize_line(center, labels.shape[1])[0]
    offsets = functional.pad(offsets[(labels != 0) & (labels != IGNORE)], (0, 1))  # a mask may be empty
    rank = 1 + int(STRAY_FRACTION * len(offsets))
    return torch.stack([tissue.flatten(), torch.stack([-offsets, offsets]).topk(rank).values[:, -1]])


def _resize_line(line: Tensor, width: int) -> Tensor:
    return functional.interpolate(line[:, None], (1, width), mode="bilinear")[:, 0]


def _sample_maps(maps: Tensor, x: Tensor, y: Tensor, padding: str = "border") -> Tensor:
    return functional.grid_sample(maps, torch.stack([x, y], -1), padding_mode=padding, align_corners=False)
