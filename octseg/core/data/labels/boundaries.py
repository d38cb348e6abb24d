"""Conversion between layer boundaries and per-pixel labels."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.labels.annotation import UNLABELED, Annotation
from octseg.core.data.labels.annotation_checks import Shape, check_class_count, check_coordinates, check_size
from octseg.core.data.scans.pixels import Uint8Array
from octseg.core.data.scans.scan import Scan
from octseg.errors import OctsegError, join_truncated

type Depths = NDArray[np.floating[Any]]
type Boundaries = Mapping[str, Depths]
"""Depths in pixels, of shape (B-scan, A-scan), by boundary name. The same structure as `Scan.boundaries`."""
ABSENT = np.inf
"""The depth of both the top and the bottom of a layer in an A-scan where the layer is labeled as not present."""
CROSSING_TOLERANCE = 5
"""In pixels. An A-scan where boundaries cross by more than this is unlabeled."""


class Band(NamedTuple):
    """A layer and the names of the two boundaries that enclose it."""

    name: str
    upper: str
    lower: str


def rasterize_boundaries(boundaries: Boundaries, shape: Shape, layers: Sequence[str] = ()) -> Annotation:
    """Label the bands between `boundaries` for a scan of `shape`.

    Error messages contain no path, so call this inside `translate_parse_errors`.
    """
    bands = resolve_bands(list(boundaries), layers)
    check_class_count(bands)
    boundary_names, interval_values = _build_intervals(bands)
    for name in boundary_names:
        check_size(boundaries[name].shape, (shape[0], shape[2]))
    depths = np.stack([boundaries[name] for name in boundary_names])
    absent = depths == ABSENT
    if absent.any() and not (find_paired_bands(boundaries) and (absent[::2] == absent[1::2]).all()):
        raise OctsegError(
            "Only a layer with separate 'top' and 'bottom' boundaries can be absent, and both must be marked absent."
        )
    rows, missing = _compute_boundary_rows(np.where(absent, np.nan, depths), absent, boundary_names, shape[1])
    labeled_indices = np.flatnonzero(~missing.all(axis=(0, 2))).tolist()
    layer_names = tuple(band.name for band in bands)
    bscans = {
        index: _rasterize_bscan(rows[:, index], missing[:, index], interval_values, shape[1])
        for index in labeled_indices
    }
    return Annotation(layer_names, bscans, layer_names)


def rasterize_stored_labels(scan: Scan, layers: Sequence[str] = ()) -> Annotation:
    """Rasterize the labels stored in the scan file. `scan.regions` overwrite the layers of `scan.boundaries`."""
    shape = scan.pixels.shape
    boundaries = {name: depths for name, depths in scan.boundaries.items() if not np.isnan(depths).all()}
    if (
        layers
        and boundaries
        and (len(layers) == len(scan.boundaries) - 1 or _select_named_bands(list(scan.boundaries), layers))
    ):
        boundaries = dict(scan.boundaries)  # `layers` also refers to the all-NaN boundaries
    layer_annotation = rasterize_boundaries(boundaries, shape, layers) if boundaries else Annotation((), {})
    if not scan.regions:
        return layer_annotation
    class_names = tuple(dict.fromkeys([*layer_annotation.names, *scan.regions]))
    check_class_count(class_names)
    layer_bscans = layer_annotation.bscans
    bscans, fill_value = {}, UNLABELED if scan.boundaries else 0
    for index in range(shape[0]):
        labels = layer_bscans[index] if index in layer_bscans else np.full(shape[1:], fill_value, np.uint8)
        for region in scan.regions.values():
            labels[np.isnan(region[index])] = UNLABELED
        for name, region in scan.regions.items():
            labels[region[index] > 0] = class_names.index(name) + 1
        if labels.min() != UNLABELED:
            bscans[index] = labels
    return Annotation(class_names, bscans, layer_annotation.layers)


def extract_boundaries(labels: NDArray[Any], class_indices: Sequence[int]) -> NDArray[np.float32]:
    """Return the top and bottom depth of each of `class_indices` in `labels`, which has shape (depth, A-scan).

    The result is in pixels, has shape (class, 2, A-scan), and is NaN where a class is absent.
    """
    columns = np.ascontiguousarray(labels.T)
    depths = np.full((len(class_indices), 2, len(columns)), np.nan, np.float32)
    for class_depths, class_index in zip(depths, class_indices, strict=True):
        inside = columns == class_index
        np.copyto(class_depths, [inside.argmax(1), len(labels) - inside[:, ::-1].argmax(1)], where=inside.any(1))
    return depths


def find_paired_bands(boundary_names: Collection[str]) -> list[Band]:
    """Return a band per "<layer> top" and "<layer> bottom" pair, or [] if any of `boundary_names` is unpaired."""
    sides_by_layer: dict[str, dict[str, str]] = {}
    for name in boundary_names:
        if match := re.fullmatch(r"(.+)[ _](top|bottom)", name, re.IGNORECASE | re.DOTALL):
            sides_by_layer.setdefault(match[1], {})[match[2].lower()] = name
    bands = [Band(layer, sides["top"], sides["bottom"]) for layer, sides in sides_by_layer.items() if len(sides) == 2]
    return bands if 2 * len(bands) == len(boundary_names) else []


def check_boundary_count(boundary_count: int) -> None:
    """Raise if `boundary_count` is below 2, or exceeds the class limit even at two boundaries per layer."""
    if boundary_count < 2:
        raise OctsegError("A layer requires two boundaries. Add the boundary above or below the existing one.")
    check_class_count(range(boundary_count // 2))


def resolve_bands(boundary_names: list[str], layers: Sequence[str]) -> list[Band]:
    """Return the bands that `boundary_names` define. `layers`, from `dataset.toml`, orders, selects or names them."""
    check_boundary_count(len(boundary_names))
    if bands := find_paired_bands(boundary_names):
        all_declared = all(band.name in layers for band in bands)
        return sorted(bands, key=lambda band: layers.index(band.name)) if all_declared else bands
    if bands := _select_named_bands(boundary_names, layers):
        return bands
    if (
        layers
        and all("-" in layer for layer in layers)
        and layers[0].casefold().startswith(f"{boundary_names[0]}-".casefold())
    ):
        raise OctsegError(
            f"The boundaries {join_truncated(boundary_names, 20)} do not define the layers "
            f"{join_truncated(layers, 20)} that dataset.toml lists."
        )
    band_names = layers if len(layers) == len(boundary_names) - 1 else map("-".join, pairwise(boundary_names))
    return [Band(name, *pair) for name, pair in zip(band_names, pairwise(boundary_names), strict=True)]


def _select_named_bands(boundary_names: list[str], layers: Sequence[str]) -> list[Band]:
    """Return a band per layer if all `layers` are named "UPPER-LOWER" after two of `boundary_names`, else []."""
    pairs = {
        f"{upper}-{lower}".casefold(): (upper, lower)
        for upper in boundary_names
        for lower in boundary_names
        if upper != lower
    }
    bands = [Band(layer, *pairs[layer.casefold()]) for layer in layers if layer.casefold() in pairs]
    return bands if len(bands) == len(layers) else []


def _build_intervals(bands: Sequence[Band]) -> tuple[list[str], Uint8Array]:
    """Return the boundary names from top to bottom, and the label value of each interval that they delimit.

    There is one interval above each boundary and one below the last. An interval outside all `bands` has value 0.
    """
    boundary_names, interval_values = [bands[0].upper], [0]
    for value, band in enumerate(bands, 1):
        if band.upper != boundary_names[-1]:
            boundary_names.append(band.upper)
            interval_values.append(0)
        boundary_names.append(band.lower)
        interval_values.append(value)
    return boundary_names, np.array([*interval_values, 0], np.uint8)


def _compute_boundary_rows(
    depths: Depths, absent: NDArray[np.bool_], boundary_names: list[str], height: int
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """Return the index of the first row below each boundary, and a mask of where the boundary is missing.

    All arrays have shape (boundary, B-scan, A-scan). The rows do not decrease from one boundary to the next, and a
    boundary with a NaN depth gets the row of the previous boundary.
    """
    defined = ~np.isnan(depths)
    check_coordinates(depths[defined])
    monotonic_depths = np.fmax.accumulate(depths)
    crossing_distances = monotonic_depths - depths
    for index, name in enumerate(boundary_names):
        half_count = defined[index].sum() / 2
        if ((depths[index] < -1) | (depths[index] > height + 1)).sum() > half_count:
            raise OctsegError(f"The boundary {name} lies outside the scan's {height} rows. Specify depths in pixels.")
        if index and (crossing_distances[index] > 0.5).sum() > (defined[index] & defined[:index].any(axis=0)).sum() / 2:
            raise OctsegError(f"The boundary {name} lies above a preceding boundary. List boundaries top to bottom.")
    missing = ~defined & ~absent
    for index in range(1, len(boundary_names)):
        missing[index] |= absent[index] & missing[index - 1]
    missing |= (crossing_distances > CROSSING_TOLERANCE).any(axis=0)
    return np.ceil(np.nan_to_num(monotonic_depths) - 0.5).clip(0, height).astype(np.int32), missing


def _rasterize_bscan(
    rows: NDArray[np.int32], missing: NDArray[np.bool_], interval_values: Uint8Array, height: int
) -> Uint8Array:
    """Return labels of shape (height, A-scan) from `rows` and `missing`, which have shape (boundary, A-scan).

    Both intervals adjacent to a missing boundary are unlabeled.
    """
    values = np.repeat(interval_values[:, None], rows.shape[1], axis=1)
    values[:-1][missing] = values[1:][missing] = UNLABELED
    lengths = np.diff(rows, axis=0, prepend=0, append=height)
    return np.ascontiguousarray(np.repeat(values.T.ravel(), lengths.T.ravel()).reshape(-1, height).T)


def get_boundary_names(layers: Sequence[str]) -> list[str]:
    return [f"{layer} {side}" for layer in layers for side in ("top", "bottom")]
