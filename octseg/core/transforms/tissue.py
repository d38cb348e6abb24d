"""Locate the retina in B-scans without labels, on the device and in operators that ONNX supports.

Depths and offsets are fractions of the scan's height.
"""

import torch
from torch import Tensor
from torch.nn import functional

THUMBNAIL_SIZE = 128, 64
SATURATION = 0.9
"""Intensity above which pixels that connect to the top or bottom edge are a white border."""
TISSUE_THRESHOLD = 0.25
"""The signal above which a pixel is tissue, where 0 is the noise floor and 1 is bright tissue."""
SMOOTHING_COLUMNS = 4.0
"""Standard deviation of the Gaussian that smooths the center line, in thumbnail columns."""
EDGE_RADIUS = 2
"""Half the distance over which a vertical intensity difference is taken, in thumbnail rows."""
EDGE_NOISE_FACTOR, MIN_EDGE_CONTRAST = 6.0, 0.02
"""A difference is an edge if it exceeds both this multiple of the noise level and this intensity."""


def locate_tissue(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (N, 1, w) center line of (N, 1, H, W) `images`, and the (2, N, 1, 1) tissue extents above and below.

    Tissue is whatever is bright or has a horizontal edge. The edges find a retina that is dim in places, or much
    dimmer than an overlay. A scan without bright tissue has extents of at least 1.
    """
    thumbnails, inside = _make_thumbnails(images)
    signal = _normalize_signal(thumbnails, inside)
    center = _compute_center_line(signal)
    offsets = get_pixel_centers(signal.shape[1], signal)[:, None] - center
    offsets, is_bright = torch.stack([-offsets, offsets]), signal > TISSUE_THRESHOLD
    edge_offsets = (offsets - EDGE_RADIUS / signal.shape[1]) * _find_edges(thumbnails, inside)
    is_blank = is_bright.to(signal.dtype).amax((1, 2), keepdim=True) == 0
    return center, torch.maximum(offsets * is_bright, edge_offsets).amax((2, 3), keepdim=True) + is_blank


def _make_thumbnails(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return smoothed (N, h, w) thumbnails, and a float mask that is 0 on and near their white borders."""
    radii = (side // (2 * target) for side, target in zip(images.shape[2:], THUMBNAIL_SIZE, strict=True))
    x = functional.interpolate(_blur_images(images, *radii), THUMBNAIL_SIZE, mode="bilinear")
    unsaturated = (x < SATURATION).to(x.dtype)
    border = (unsaturated.cumsum(2) == 0) | (unsaturated.flip(2).cumsum(2).flip(2) == 0)
    border = functional.pad(border[..., 1:-1].to(x.dtype), (1, 1))
    inside = 1 - functional.max_pool2d(border, (5, 3), 1, (2, 1))
    inside = functional.pad(inside[..., 2:-2, 1:-1], (1, 1, 2, 2))  # a thin border is not saturated after resizing
    return _blur_images(x * inside, 1, 0)[:, 0], inside[:, 0]


def _normalize_signal(x: Tensor, inside: Tensor) -> Tensor:
    """Scale the thumbnails `x` from 0 (noise floor) to 1 (bright tissue)."""
    mean = _compute_mean(x, inside)
    dark, bright = _compute_mean(x, inside * (x < mean)), _compute_mean(x, inside * (x > mean))
    floor, peak = _compute_mean(x, inside * (x <= (dark + mean) / 2)), _compute_mean(x, inside * (x > bright))
    return ((x - floor) / (peak - floor).clamp(min=1e-3)).clamp(0, 1) * inside


def _compute_center_line(signal: Tensor) -> Tensor:
    weights = signal**3
    mass = weights.sum(1, keepdim=True)
    depths = get_pixel_centers(signal.shape[1], signal)[:, None]
    centroid = (weights * depths).sum(1, keepdim=True) / mass.clamp(min=1e-9)
    # Columns with little signal, such as shadows, follow their neighbors.
    confidence = (2 * mass / (mass.mean(2, keepdim=True) + 1e-9)).clamp(max=1) ** 2 + 1e-6
    columns = torch.arange(signal.shape[2], device=signal.device, dtype=signal.dtype)
    kernel = torch.exp(-0.5 * ((columns[:, None] - columns) / SMOOTHING_COLUMNS).clamp(-6, 6) ** 2)
    return (centroid * confidence) @ kernel / (confidence @ kernel)


def _find_edges(x: Tensor, inside: Tensor) -> Tensor:
    """Return an (N, h, w) mask of the vertical differences in the thumbnails `x` that noise does not explain."""
    span = 2 * EDGE_RADIUS
    inside = -functional.max_pool2d(-inside[:, None], (span + 3, 1), 1, (EDGE_RADIUS + 1, 0))[:, 0]
    contrast = functional.pad((x[:, span:] - x[:, :-span]).abs(), (0, 0, EDGE_RADIUS, EDGE_RADIUS)) * inside
    noise = _compute_mean(contrast, inside * (contrast < _compute_mean(contrast, inside)))
    return contrast > (EDGE_NOISE_FACTOR * noise).clamp(min=MIN_EDGE_CONTRAST)


def _compute_mean(x: Tensor, mask: Tensor) -> Tensor:
    return (x * mask).sum((1, 2), keepdim=True) / mask.sum((1, 2), keepdim=True).clamp(min=1)


def _blur_images(images: Tensor, row_radius: int, column_radius: int) -> Tensor:
    padded = functional.pad(images, (column_radius, column_radius, row_radius, row_radius), "replicate")
    return functional.avg_pool2d(padded, (2 * row_radius + 1, 2 * column_radius + 1), 1)


def get_pixel_centers(count: int, like: Tensor) -> Tensor:
    """Return the centers of `count` pixels that span 0 to 1."""
    return (torch.arange(count, device=like.device, dtype=like.dtype) + 0.5) / count
