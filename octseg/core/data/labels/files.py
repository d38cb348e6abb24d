"""Read the scans and labels of a dataset from any supported format."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from octseg.core.data.description import DatasetDescription
from octseg.core.data.entries import Entry
from octseg.core.data.labels.annotation import Annotation
from octseg.core.data.labels.boundaries import rasterize_stored_labels
from octseg.core.data.labels.formats import dispatch
from octseg.core.data.labels.formats.files import translate_parse_errors
from octseg.core.data.labels.masks import Mask, annotation_to_mask, read_mask, volume_slice_to_mask
from octseg.core.data.scans.grids import align_to_scan
from octseg.core.data.scans.images import PICTURE_SUFFIXES, TIFF_SUFFIXES
from octseg.core.data.scans.readers import ReaderRegistry, match_suffix
from octseg.core.data.scans.scan import Scan
from octseg.errors import OctsegError


@dataclass(frozen=True)
class Labels:
    bscans: dict[int, Mask]
    """Masks by B-scan index. B-scans without an item are unlabeled."""
    layers: tuple[str, ...] = ()
    """The names of the classes that were derived from boundaries, top to bottom."""
    empty_is_ambiguous: bool = False
    """Whether an all-background B-scan may be either lesion-free or unlabeled."""


class DataFiles:
    def __init__(self, description: DatasetDescription, readers: ReaderRegistry) -> None:
        self.description, self.readers = description, readers

    def read_scans(self, image_path: Path) -> list[Scan]:
        return [
            replace(scan, acquisition=self.description.apply_spacing(scan.acquisition))
            for scan in self.readers.read_scans(image_path)
        ]

    def read_labels(self, entry: Entry, declared_codes: Collection[int], scans: Sequence[Scan] | None = None) -> Labels:
        """Read `entry.mask` onto the pixel grid of `entry.image`.

        `declared_codes` are passed to `read_mask`. Pass the `scans` of `entry.image` to avoid reading it again.
        """
        assert entry.mask
        path = entry.mask
        if not requires_scan(entry):
            mask = read_mask(path, declared_codes)
            if scans:
                require_matching_shape(entry, [scan.pixels.shape for scan in scans], mask.codes.shape)
            return Labels({entry.bscan: mask})
        scans = scans or self.read_scans(entry.image)
        if path == entry.image:
            return self._extract_stored_labels(path, scans[0]) if len(scans) == 1 else Labels({})
        require_matching_shape(entry, [scan.pixels.shape for scan in scans])
        if not entry.is_single_bscan:
            return self._read_aligned_labels(path, entry.image, scans[0])
        labels = self._read_aligned_labels(path, entry.image, Scan(scans[0].pixels[entry.bscan][None]))
        return Labels({entry.bscan: labels.bscans[0]} if labels.bscans else {}, labels.layers)

    def _read_aligned_labels(self, path: Path, image_path: Path, scan: Scan) -> Labels:
        if not match_suffix(path, self.readers.by_suffix) or dispatch.is_annotation(path):
            return _annotation_to_labels(dispatch.read_annotation(path, image_path, scan, self.description.layers))
        label_volume = self.readers.read_scans(path)[0]
        try:
            pixels = align_to_scan(label_volume, scan)
        except ValueError as error:
            raise OctsegError(f"{path} does not match {image_path}: {error}") from error
        if label_volume.boundaries or label_volume.regions:
            return self._extract_stored_labels(path, label_volume)
        bscans = {index: volume_slice_to_mask(np.ascontiguousarray(bscan), path) for index, bscan in enumerate(pixels)}
        return Labels(bscans, empty_is_ambiguous=len(bscans) > 1)

    def _extract_stored_labels(self, path: Path, scan: Scan) -> Labels:
        with translate_parse_errors(path):
            return _annotation_to_labels(rasterize_stored_labels(scan, self.description.layers))


def requires_scan(entry: Entry) -> bool:
    """Return whether reading the labels of `entry` requires its scan. A separate mask image does not."""
    assert entry.mask
    return entry.mask == entry.image or not is_single_image(entry.mask)


def is_single_image(path: Path) -> bool:
    """Return whether `path` is a 2D image file rather than a TIFF stack or another format.

    A corrupt TIFF counts as a single image, and is rejected when it is read.
    """
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return path.suffix.lower() in PICTURE_SUFFIXES
    import tifffile

    with suppress(Exception), tifffile.TiffFile(path) as tiff:
        return not tiff.pages.is_multipage and (tiff.imagej_metadata or {}).get("images", 1) == 1
    return True


def require_matching_shape(
    entry: Entry, scan_shapes: Sequence[tuple[int, ...]], mask_shape: tuple[int, ...] | None = None
) -> None:
    """Raise unless `entry.mask` maps unambiguously onto `entry.image`, whose scans have `scan_shapes`.

    `mask_shape` is the (height, width) of the mask if it is a 2D image.
    """
    bscan_count, *bscan_shape = scan_shapes[0]
    if len(scan_shapes) > 1:
        raise OctsegError(
            f"{entry.image} contains {len(scan_shapes)} scans, so {entry.mask} cannot be assigned to one of them. "
            "Export each scan as a separate file."
        )
    if entry.bscan >= bscan_count:
        raise OctsegError(f"{entry.mask} is for B-scan {entry.bscan}, but {entry.image} has 0 to {bscan_count - 1}.")
    if mask_shape and bscan_count > 1 and not entry.is_single_bscan:
        raise OctsegError(
            f"{entry.mask} is one B-scan, but {entry.image} has {bscan_count}. Specify the B-scan index, counting "
            "from 0: name the mask like masks/VOLUME/12.png, or add a 'bscan' column to the manifest."
        )
    if mask_shape and tuple(bscan_shape) != mask_shape:
        mask_size, image_size = ("x".join(map(str, shape)) for shape in (mask_shape, bscan_shape))
        raise OctsegError(
            f"{entry.mask} is {mask_size} but {entry.image} is {image_size} (height x width). They must match."
        )


def _annotation_to_labels(annotation: Annotation) -> Labels:
    bscans = {index: annotation_to_mask(values, annotation.names) for index, values in annotation.bscans.items()}
    return Labels(bscans, annotation.layers, annotation.empty_is_ambiguous and len(bscans) > 1)
