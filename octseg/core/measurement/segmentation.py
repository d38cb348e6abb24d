"""Read a mask, a directory of masks or a boundary file into a `Segmentation`."""

import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.entries import Entry
from octseg.core.data.index.pairing import BOUNDARIES_DIRECTORY, UNCERTAINTY_DIRECTORY
from octseg.core.data.labels.annotation_checks import Shape, check_size
from octseg.core.data.labels.boundaries import Boundaries
from octseg.core.data.labels.files import DataFiles, Labels, is_single_image
from octseg.core.data.labels.formats import dispatch
from octseg.core.data.labels.formats.boundary_csv import read_boundaries
from octseg.core.data.labels.formats.files import translate_parse_errors
from octseg.core.data.labels.formats.iowa import read_surfaces
from octseg.core.data.labels.masks import read_mask, volume_slice_to_mask
from octseg.core.data.scans.limits import MAX_BSCANS
from octseg.core.data.scans.readers import ReaderRegistry
from octseg.core.data.scans.scan import Acquisition, Scan
from octseg.core.measurement.inputs import MeasurementJob
from octseg.core.measurement.options import merge_acquisitions
from octseg.core.measurement.reference_geometry import create_slicer_reference_scan, infer_boundary_table_shape
from octseg.errors import OctsegError

log = logging.getLogger("octseg")


@dataclass(frozen=True)
class Segmentation:
    """The segmentation of one scan: either `labels`, or `boundaries` and `regions` as in a `Scan`."""

    name: str
    shape: Shape
    acquisition: Acquisition
    labels: Labels | None = None
    boundaries: Boundaries = field(default_factory=dict)
    regions: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    uncertainty: Mapping[int, NDArray[Any]] = field(default_factory=dict)
    """Per-pixel values in [0, 255], by B-scan index."""

    def split_bscans(self) -> Iterator[Segmentation]:
        """Yield one `Segmentation` per B-scan, named `<name>#<index>`."""
        for index in range(self.shape[0]):
            yield Segmentation(
                f"{self.name}#{index}",
                (1, self.shape[1], self.shape[2]),
                self.acquisition,
                self.labels and Labels({0: self.labels.bscans[index]} if index in self.labels.bscans else {}),
                {name: depths[index : index + 1] for name, depths in self.boundaries.items()},
                {name: region[index : index + 1] for name, region in self.regions.items()},
                {0: self.uncertainty[index]} if index in self.uncertainty else {},
            )


def read_segmentations(
    job: MeasurementJob, readers: ReaderRegistry, declared_codes: Collection[int]
) -> list[Segmentation]:
    """Return one segmentation per scan in `job.path`. If there are several, their names are numbered from 1.

    `declared_codes` is passed to `read_mask`.
    """
    scans = readers.read_scans(job.scan_path) if job.scan_path else [None]
    if len(scans) > 1:
        raise OctsegError(
            f"{job.scan_path} contains {len(scans)} scans, so the scan for {job.path} is ambiguous. "
            "Export each scan to a separate file."
        )
    scan = scans[0]
    if is_single_image(job.files[0]):
        segmentations = [_read_mask_images(job, readers, declared_codes, scan)]
    elif job.path.name.lower().endswith((".csv", ".tsv", ".xml.gz")) or dispatch.is_annotation(job.path):
        segmentations = [_read_annotation(job, readers, scan)]
    else:
        segmentations = _read_volumes(job, readers, scan)
    if scan is None:
        return segmentations
    with translate_parse_errors(job.path):
        for segmentation in segmentations:
            check_size(segmentation.shape, scan.pixels.shape)
    return [
        replace(segmentation, acquisition=merge_acquisitions(scan.acquisition, segmentation.acquisition))
        for segmentation in segmentations
    ]


def _read_mask_images(
    job: MeasurementJob, readers: ReaderRegistry, declared_codes: Collection[int], scan: Scan | None
) -> Segmentation:
    indices = _match_bscan_indices(job, readers) or _parse_bscan_indices(job, len(scan.pixels) if scan else None)
    masks = {index: read_mask(file, declared_codes) for index, file in zip(indices, job.files, strict=True)}
    height, width = expected_size = masks[indices[0]].codes.shape
    uncertainty = {}
    for index, file in zip(indices, job.files, strict=True):
        if masks[index].codes.shape != expected_size:
            raise OctsegError(
                f"{job.path} is not a volume: the size of {file.name} differs from that of {job.files[0].name}."
            )
        if uncertainty_bscans := _read_uncertainty(file, readers, (1, height, width)):
            uncertainty[index] = uncertainty_bscans[0]
    shape = len(scan.pixels) if scan and job.path.is_dir() else max(indices) + 1, height, width
    acquisition = readers.read_scans(job.files[0])[0].acquisition
    return Segmentation(job.name, shape, acquisition, Labels(masks), uncertainty=uncertainty)


def _match_bscan_indices(job: MeasurementJob, readers: ReaderRegistry) -> list[int] | None:
    """Return the B-scan index of each of `job.files`, or None unless every stem matches a file in `job.scan_path`."""
    if not (job.path.is_dir() and job.scan_path and job.scan_path.is_dir()):
        return None
    index_by_stem = {file.stem: index for index, file in enumerate(readers.list_bscan_files(job.scan_path))}
    if not all(file.stem in index_by_stem for file in job.files):
        return None
    return [index_by_stem[file.stem] for file in job.files]


def _parse_bscan_indices(job: MeasurementJob, bscan_count: int | None) -> Sequence[int]:
    """Return the B-scan index of each of `job.files` from the number in its name. Gaps are unlabeled B-scans."""
    if len(job.files) == bscan_count or not job.path.is_dir():
        return range(len(job.files))
    numbers = [int(matches[-1]) for file in job.files if (matches := re.findall(r"[0-9]{1,9}", file.stem))]
    has_unique_numbers = len(set(numbers)) == len(job.files)
    if bscan_count:
        if not has_unique_numbers or max(numbers) >= bscan_count:
            raise OctsegError(
                f"{job.path} has {len(job.files)} masks, but {job.scan_path} has {bscan_count} B-scans. "
                "Name each mask by its zero-based B-scan index, such as 12.png."
            )
        return numbers
    if not has_unique_numbers or (span := max(numbers) - min(numbers) + 1) > MAX_BSCANS:
        return range(len(job.files))
    if span > len(numbers):
        log.warning(
            "The file numbers in %s skip %d B-scans, which are treated as unlabeled.", job.path, span - len(numbers)
        )
    return [number - min(numbers) for number in numbers]


def _read_annotation(job: MeasurementJob, readers: ReaderRegistry, scan: Scan | None) -> Segmentation:
    path, file_name = job.path, job.path.name.lower()
    if file_name.endswith((".xml", ".xml.gz")):
        surfaces = read_surfaces(path)
        return Segmentation(job.name, surfaces.shape, surfaces.acquisition, boundaries=surfaces.boundaries)
    if file_name.endswith((".csv", ".tsv")):
        scan = scan or _read_mask_for_boundary_table(path, readers)
        shape = scan.pixels.shape if scan else infer_boundary_table_shape(path)
        acquisition = scan.acquisition if scan else Acquisition()
        with translate_parse_errors(path):
            return Segmentation(job.name, shape, acquisition, boundaries=read_boundaries(path, shape))
    if scan is None and not file_name.endswith(".nrrd"):
        raise OctsegError(f"{path} requires the scan that it annotates. Pass that scan with --scans.")
    return _read_aligned_labels(job, readers, scan or create_slicer_reference_scan(path))


def _read_mask_for_boundary_table(table_path: Path, readers: ReaderRegistry) -> Scan | None:
    """Read the mask that `predict` wrote together with a boundary table, if any. It stores the spacing and the eye."""
    table_path = table_path.absolute()
    for directory in (parent for parent in table_path.parents if parent.name == BOUNDARIES_DIRECTORY):
        for suffix in (".png", ".nii.gz"):
            mask_path = directory.parent / table_path.relative_to(directory).with_suffix(suffix)
            if mask_path.is_file():
                return readers.read_scans(mask_path)[0]
    return None


def _read_volumes(job: MeasurementJob, readers: ReaderRegistry, scan: Scan | None) -> list[Segmentation]:
    """Read the boundaries and regions stored in `job.path` or, if there are none, read the file as a label volume."""
    volumes = readers.read_scans(job.path)
    stored_segmentations = [
        Segmentation(
            f"{job.name}-{number}" if len(volumes) > 1 else job.name,
            volume.pixels.shape,
            volume.acquisition,
            boundaries=volume.boundaries,
            regions=volume.regions,
        )
        for number, volume in enumerate(volumes, 1)
        if volume.boundaries or volume.regions
    ]
    if stored_segmentations:
        return stored_segmentations
    pixels, acquisition = volumes[0].pixels, volumes[0].acquisition
    if len(volumes) > 1 or (acquisition.eye and volumes[0].grid is None):  # only OCT devices write such files
        raise OctsegError(f"{job.path} is a scan without boundaries. Run 'octseg predict' on it, and measure the mask.")
    if scan:
        segmentation = _read_aligned_labels(job, readers, scan)
        segmentation = replace(segmentation, acquisition=merge_acquisitions(segmentation.acquisition, acquisition))
    else:
        masks = {
            index: volume_slice_to_mask(np.ascontiguousarray(bscan), job.path) for index, bscan in enumerate(pixels)
        }
        labels = Labels(masks, empty_is_ambiguous=len(masks) > 1)
        segmentation = Segmentation(job.name, pixels.shape, acquisition, labels)
    uncertainty = dict(enumerate(_read_uncertainty(job.path, readers, segmentation.shape)))
    return [replace(segmentation, uncertainty=uncertainty)]


def _read_aligned_labels(job: MeasurementJob, readers: ReaderRegistry, scan: Scan) -> Segmentation:
    """Read the labels in `job.path` onto the grid of `scan`."""
    entry = Entry(job.name, job.scan_path or Path(), job.path)
    labels = DataFiles(job.description, readers).read_labels(entry, (), [scan])
    return Segmentation(job.name, scan.pixels.shape, scan.acquisition, labels)


def _read_uncertainty(mask_path: Path, readers: ReaderRegistry, shape: Shape) -> Sequence[NDArray[Any]]:
    """Return the B-scans of the uncertainty file that `predict` wrote for `mask_path`, or an empty list."""
    mask_path = mask_path.absolute()
    for directory in mask_path.parents:
        if (path := directory / UNCERTAINTY_DIRECTORY / mask_path.relative_to(directory)).is_file():
            uncertainty = readers.read_scans(path)[0].pixels
            with translate_parse_errors(path):
                check_size(uncertainty.shape, shape)
            return list(uncertainty)
    return []
