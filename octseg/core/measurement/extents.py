"""The axial extent (thickness in pixels) of each class in each A-scan."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.labels.boundaries import ABSENT, CROSSING_TOLERANCE, resolve_bands
from octseg.core.data.labels.classes import IGNORE
from octseg.core.data.labels.label_schema import LabelSchema
from octseg.core.data.labels.masks import Mask
from octseg.core.measurement.run_lengths import CodedBScan, PixelRuns, encode_runs
from octseg.core.measurement.segmentation import Segmentation
from octseg.errors import OctsegError

log = logging.getLogger("octseg")
type EnFaceMap = NDArray[np.floating[Any]]
"""An array of shape (B-scan, A-scan)."""


@dataclass(frozen=True)
class Extent:
    name: str
    thickness: EnFaceMap
    """In pixels; NaN where unknown."""
    labeled_fraction: EnFaceMap
    """The fraction of each A-scan that is labeled. For a layer it is 0 or 1."""
    uncertainty_sum: EnFaceMap | None = None
    """The sum over the class's pixels, each of which has an uncertainty in [0, 1]."""
    lesion_runs: PixelRuns | None = None
    """None for a layer."""


@dataclass(frozen=True)
class Extents:
    classes: list[Extent]
    """The layers from top to bottom, their total, and the lesions."""
    total: Extent | None
    mean_uncertainty: EnFaceMap | None = None
    """The mean over all pixels of each A-scan."""


def compute_label_extents(segmentation: Segmentation, label_schema: LabelSchema, path: Path) -> Extents:
    """Compute the extents from `segmentation.labels`. `path` is the file that error messages name."""
    assert segmentation.labels

    def to_coded_bscan(mask: Mask) -> CodedBScan:
        return mask.codes, lambda codes: label_schema.classes.to_class_indices(replace(mask, codes=codes), path)

    bscans = {index: to_coded_bscan(mask) for index, mask in segmentation.labels.bscans.items()}
    runs = encode_runs(bscans, segmentation.shape, segmentation.uncertainty)
    class_names, has_uncertainty = label_schema.classes.names, bool(segmentation.uncertainty)
    labeled_fraction = _compute_labeled_fraction(runs)
    layers = _build_layer_extents(runs, label_schema, labeled_fraction, has_uncertainty) if label_schema.layers else []
    lesions = [
        _build_lesion_extent(
            class_names[index], runs.select_runs(runs.class_indices == index), labeled_fraction, has_uncertainty
        )
        for index in range(1, len(class_names))
        if index not in label_schema.layers
    ]
    mean_uncertainty = None
    if has_uncertainty:
        mean_uncertainty = runs.sum_per_ascan(runs.uncertainty_sums) / (255 * segmentation.shape[1])
    return Extents(layers + lesions, layers[-1] if layers else None, mean_uncertainty)


def compute_boundary_extents(segmentation: Segmentation, layer_names: Sequence[str]) -> Extents:
    """Compute the extents from `segmentation.boundaries` and `segmentation.regions`.

    Error messages omit the file name, so call this inside `translate_parse_errors`.
    """
    extents = _build_band_extents(segmentation, layer_names) if segmentation.boundaries else []
    total = extents[-1] if extents else None
    for name, region in segmentation.regions.items():
        masks = (np.where(np.isnan(bscan), IGNORE, bscan > 0) for bscan in region)
        runs = encode_runs(
            {index: (mask.astype(np.uint8), np.asarray) for index, mask in enumerate(masks)}, segmentation.shape, {}
        )
        lesion_runs = runs.select_runs(runs.class_indices == 1)
        extents.append(_build_lesion_extent(name, lesion_runs, _compute_labeled_fraction(runs), has_uncertainty=False))
    return Extents(extents, total)


def _compute_labeled_fraction(runs: PixelRuns) -> EnFaceMap:
    return runs.sum_per_ascan(runs.lengths * (runs.class_indices != IGNORE)) / runs.shape[1]


def _sum_uncertainty(runs: PixelRuns) -> EnFaceMap:
    """Sum the uncertainty of the pixels of `runs` in each A-scan, rescaled from [0, 255] to [0, 1] per pixel."""
    return runs.sum_per_ascan(runs.uncertainty_sums) / 255


def _build_lesion_extent(name: str, runs: PixelRuns, labeled_fraction: EnFaceMap, has_uncertainty: bool) -> Extent:
    thickness = np.where(labeled_fraction > 0, runs.sum_per_ascan(runs.lengths), np.nan)
    return Extent(name, thickness, labeled_fraction, _sum_uncertainty(runs) if has_uncertainty else None, runs)


def _build_layer_extent(name: str, thickness: EnFaceMap, uncertainty_sum: EnFaceMap | None = None) -> Extent:
    return Extent(name, thickness, 1.0 * np.isfinite(thickness), uncertainty_sum)


def _build_layer_extents(
    runs: PixelRuns, label_schema: LabelSchema, labeled_fraction: EnFaceMap, has_uncertainty: bool
) -> list[Extent]:
    """Return the extent of each layer, followed by their total.

    A layer's thickness is NaN in an A-scan where unlabeled pixels are adjacent to it, or could contain all of it.
    """
    class_names = label_schema.classes.names
    is_ignored, has_run_above = runs.class_indices == IGNORE, runs.start_rows > 0
    adjoins_ignored = (np.roll(is_ignored, 1) & has_run_above) | np.roll(is_ignored & has_run_above, -1)
    layer_runs = runs.select_runs(np.isin(runs.class_indices, label_schema.layers))
    is_gap = np.zeros(labeled_fraction.shape, bool)
    if len(label_schema.layers) > 1 and len(layer_runs.ascan_indices):
        # An A-scan without foreground is a gap in the mask, not a retina of thickness 0.
        is_gap = runs.sum_per_ascan((runs.class_indices != 0) & ~is_ignored) == 0
    layers = []
    for class_index in label_schema.layers:
        is_selected = runs.class_indices == class_index
        class_runs = runs.select_runs(is_selected)
        thickness = class_runs.sum_per_ascan(class_runs.lengths)
        is_truncated = class_runs.sum_per_ascan(adjoins_ignored[is_selected]) > 0
        thickness[is_gap | is_truncated | ((thickness == 0) & (labeled_fraction < 1))] = np.nan
        uncertainty_sum = _sum_uncertainty(class_runs) if has_uncertainty else None
        layers.append(_build_layer_extent(class_names[class_index], thickness, uncertainty_sum))
    is_first = np.diff(layer_runs.ascan_indices, prepend=-1) != 0
    is_last = np.diff(layer_runs.ascan_indices, append=-1) != 0
    end_rows = layer_runs.start_rows + layer_runs.lengths
    total_thickness = layer_runs.sum_per_ascan(end_rows * is_last - layer_runs.start_rows * is_first)
    total_thickness[np.isnan(layers[0].thickness + layers[-1].thickness)] = np.nan
    total_uncertainty = None
    if has_uncertainty:  # lesions and gaps between the layers are assigned the layers' mean uncertainty
        layer_pixel_counts = layer_runs.sum_per_ascan(layer_runs.lengths).clip(1)
        total_uncertainty = _sum_uncertainty(layer_runs) * np.nan_to_num(total_thickness) / layer_pixel_counts
    return [*layers, _build_layer_extent(_get_total_name(class_names), total_thickness, total_uncertainty)]


def _build_band_extents(segmentation: Segmentation, layer_names: Sequence[str]) -> list[Extent]:
    """Return the extent of each band between two boundaries, followed by their total."""
    boundaries = segmentation.boundaries
    bands = resolve_bands(list(boundaries), layer_names)
    upper_depths = np.array([boundaries[band.upper] for band in bands], np.float64)
    lower_depths = np.array([boundaries[band.lower] for band in bands], np.float64)
    is_present = (upper_depths != ABSENT) | (lower_depths != ABSENT)
    top = np.take_along_axis(upper_depths, is_present.argmax(0)[None], 0)[0]
    bottom = np.take_along_axis(lower_depths[::-1], is_present[::-1].argmax(0)[None], 0)[0]
    if (total_thickness := _compute_thickness(top, bottom)) is None:
        raise OctsegError("The first boundary is below the last in most A-scans. List the boundaries top to bottom.")
    extents = []
    for band, upper, lower in zip(bands, upper_depths, lower_depths, strict=True):
        if (thickness := _compute_thickness(upper, lower)) is None:
            log.warning(
                "In %s, boundary %s is below %s in most A-scans, so %s is not measured.",
                segmentation.name,
                band.upper,
                band.lower,
                band.name,
            )
            thickness = np.full_like(total_thickness, np.nan)
        extents.append(_build_layer_extent(band.name, thickness))
    return [*extents, _build_layer_extent(_get_total_name([band.name for band in bands]), total_thickness)]


def _compute_thickness(upper: EnFaceMap, lower: EnFaceMap) -> EnFaceMap | None:
    """Return `lower - upper` in pixels, or None if the boundaries cross in most A-scans.

    A crossing of up to `CROSSING_TOLERANCE` pixels gives 0, and a larger one gives NaN.
    """
    thickness = np.where((upper == ABSENT) & (lower == ABSENT), 0, lower - upper)
    if (thickness < -0.5).sum() > np.isfinite(thickness).sum() / 2:
        return None
    return np.where(np.isfinite(thickness) & (thickness >= -CROSSING_TOLERANCE), thickness.clip(0), np.nan)


def _get_total_name(class_names: Sequence[str]) -> str:
    return "total of layers" if "total" in class_names else "total"
