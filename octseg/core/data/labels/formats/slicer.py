"""Parser for 3D Slicer's .seg.nrrd: named segments in one or more labelmap layers, often cropped to their extent."""

import gzip
import io
import re
from collections import Counter
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.codes import count_codes
from octseg.core.data.labels.annotation import Annotation
from octseg.core.data.labels.annotation_checks import check_size
from octseg.core.data.labels.formats.files import read_limited, read_prefix_and_suffix
from octseg.core.data.labels.formats.rasterizer import collect_class_names, get_label_value
from octseg.core.data.scans.grids import RAS_SIGNS_BY_SPACE, affine_of, is_signed_permutation, permute_and_flip
from octseg.core.data.scans.limits import MAX_VOXELS
from octseg.core.data.scans.pixels import Uint8Array
from octseg.core.data.scans.scan import Grid, Scan
from octseg.errors import OctsegError

MAX_HEADER_BYTES = 2**20
MAX_SEGMENTS = 255
MAX_MARGIN = 16
"""The distance in voxels that a segmentation may extend beyond its scan. The voxels outside must be empty."""
type Header = dict[str, Any]


class Segment(NamedTuple):
    name: str
    layer: int
    value: int


def is_slicer(path: Path) -> bool:
    excerpt = read_prefix_and_suffix(path)
    return excerpt.startswith(b"NRRD") and bool(re.search(rb"\nSegment(\d+|ation)_\w+:=", excerpt))


def read_slicer(path: Path, image_path: Path, scan: Scan, layers: Sequence[str]) -> Annotation:
    shape = scan.pixels.shape
    with path.open("rb") as file:
        header = read_header(file)
        segments = _parse_segments(header)
        class_names = collect_class_names(segment.name for segment in segments)
        layer_count, *sizes = [1, *map(int, header["sizes"])][-4:]
        if (
            header["dimension"] not in (3, 4)
            or len(sizes) != 3
            or min(layer_count, *sizes) < 1
            or layer_count > len(segments) + 1
        ):
            raise OctsegError("The header's 'dimension' or 'sizes' is invalid for a Slicer segmentation.")
        if sizes == [1, 1, 1]:  # Slicer saves a single voxel if all segments are empty
            return Annotation(class_names, dict(enumerate(np.zeros(shape, np.uint8))), empty_is_ambiguous=True)
        permutation, offset = _compute_index_transform(header, sizes, scan)
        corners = np.sort([offset, offset + permutation @ np.subtract(sizes, 1)], axis=0)
        if (corners[0] < -MAX_MARGIN).any() or (corners[1] >= np.add(shape, MAX_MARGIN)).any():
            raise OctsegError(
                f"The segmentation extends more than {MAX_MARGIN} voxels beyond its scan. "
                "Pair it with the matching scan."
            )
        voxels = _read_voxels(file, header, [layer_count, *sizes])
    cropped_labels = permute_and_flip(_merge_layers(voxels, segments, class_names).T, permutation)
    labels = _paste_into_volume(cropped_labels, corners[0], shape)
    return Annotation(class_names, dict(enumerate(labels)), empty_is_ambiguous=True)


def read_header(file: IO[bytes]) -> Header:
    """Parse the NRRD header, and leave `file` positioned at the voxel data.

    The header is decoded here because Slicer writes names in UTF-8, and pynrrd drops non-ASCII bytes.
    """
    import nrrd

    header_bytes, remainder = re.split(rb"\r?\n\r?\n", file.read(MAX_HEADER_BYTES), maxsplit=1)
    file.seek(-len(remainder), io.SEEK_CUR)
    return nrrd.read_header(header_bytes.decode("utf-8").split("\n"))


def get_file_affine(header: Header) -> NDArray[np.float64]:
    """Return the affine of the file's voxels, in the convention of `Grid.affine`."""
    if header["space"].lower() not in RAS_SIGNS_BY_SPACE:
        raise OctsegError("The header's 'space' is neither RAS nor LPS. Save the file from Slicer again.")
    return affine_of(header["space directions"][-3:], header["space origin"], header["space"])


def get_reference_offset(header: Header) -> NDArray[np.int64]:
    """Return the (i, j, k) index of the file's first voxel in the reference scan, which is the annotated scan."""
    return np.array(header.get("Segmentation_ReferenceImageExtentOffset", "0 0 0").split(), np.int64)


def get_reference_extent(header: Header) -> NDArray[np.int64] | None:
    """Return (i_min, i_max, j_min, j_max, k_min, k_max) of the reference scan, or None if `header` omits it."""
    match = re.search(r"Reference image geometry\|([^|]+)", header.get("Segmentation_ConversionParameters", ""))
    return np.array(match[1].split(";")[16:22], np.int64) if match else None


def _parse_segments(header: Header) -> list[Segment]:
    """Return the segments in `header`. Files from before Slicer 4.11 have no layer field, and one layer per segment."""
    indices = sorted({int(match[1]) for key in header if (match := re.match(r"Segment(\d+)_", key))})
    if len(indices) > MAX_SEGMENTS:
        raise OctsegError(f"The file exceeds the limit of {MAX_SEGMENTS} segments.")
    return [
        Segment(
            header.get(f"Segment{index}_Name") or header[f"Segment{index}_ID"],
            int(header.get(f"Segment{index}_Layer", index if header["dimension"] == 4 else 0)),
            int(header.get(f"Segment{index}_LabelValue", 1)),
        )
        for index in indices
    ]


def _compute_index_transform(
    header: Header, sizes: list[int], scan: Scan
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the signed permutation matrix and offset that map the file's (i, j, k) to (B-scan, depth, A-scan)."""
    file_to_scan: NDArray[Any]
    if scan.grid is None:
        file_to_scan = np.eye(4)
        file_to_scan[:3, 3] = get_reference_offset(header)
        if (extent := get_reference_extent(header)) is not None:
            check_size(tuple(extent[1::2] - extent[::2] + 1)[::-1], scan.pixels.shape)
    else:
        file_to_scan = np.linalg.solve(scan.grid.affine, get_file_affine(header))
    file_to_scan = file_to_scan[list(scan.grid.axes if scan.grid else Grid.axes)]
    rounded = np.rint(file_to_scan)
    rounding_error = np.abs(file_to_scan - rounded) @ [*sizes, 1]
    if not ((rounding_error < 0.25).all() and is_signed_permutation(rounded[:, :3])):
        raise OctsegError(
            "The segmentation is not aligned with the voxel grid of its scan. "
            "In Slicer, set its geometry from that scan."
        )
    transform = rounded.clip(-MAX_VOXELS, MAX_VOXELS).astype(np.int64)
    return transform[:, :3], transform[:, 3]


def _paste_into_volume(cropped_labels: Uint8Array, origin: NDArray[np.int64], shape: tuple[int, ...]) -> Uint8Array:
    """Return a volume of `shape` with `cropped_labels` at index `origin`. Raise if a nonzero voxel falls outside."""
    start, stop = origin.clip(0, shape), (origin + cropped_labels.shape).clip(0, shape)
    overlap = cropped_labels[tuple(map(slice, start - origin, stop - origin, strict=True))]
    if np.count_nonzero(overlap) != np.count_nonzero(cropped_labels):
        raise OctsegError("The segmentation labels voxels outside its scan. Pair it with the matching scan.")
    labels = np.zeros(shape, np.uint8)
    labels[tuple(map(slice, start, stop, strict=True))] = overlap
    return labels


def _read_voxels(file: IO[bytes], header: Header, sizes: list[int]) -> NDArray[Any]:
    """Return voxels of shape (k, j, i, layer). pynrrd decompresses without a size limit, so it only resolves dtype."""
    import nrrd

    probe_header: Header = {key: header[key] for key in ("type", "endian") if key in header}
    probe_header |= {"dimension": 1, "sizes": np.array([1]), "encoding": "raw"}
    dtype = nrrd.read_data(probe_header, io.BytesIO(bytes(8))).dtype
    if dtype.kind not in "iu" or header["encoding"] not in ("raw", "gzip", "gz"):
        raise OctsegError("The file is not an integer labelmap with raw or gzip encoding. Save it from Slicer again.")
    if (byte_count := prod(sizes) * dtype.itemsize) > MAX_VOXELS:
        raise OctsegError(f"The uncompressed size exceeds the limit of {MAX_VOXELS:,} bytes.")
    data = read_limited(file if header["encoding"] == "raw" else gzip.GzipFile(fileobj=file), byte_count)
    return np.frombuffer(data, dtype).reshape(sizes[::-1])


def _merge_layers(voxels: NDArray[Any], segments: list[Segment], class_names: Sequence[str]) -> Uint8Array:
    """Return label values of shape (k, j, i). Where layers overlap, the smaller segment takes precedence."""
    layers = range(voxels.shape[-1])
    if not all(segment.layer in layers and 0 < segment.value < 2**16 for segment in segments):
        raise OctsegError("The Layer or LabelValue of a segment is out of range.")
    if len(layers) > 1:
        voxel_counts = [
            sum((Counter(count_codes(plane)) for plane in voxels[..., layer]), Counter[int]()) for layer in layers
        ]
        segments = sorted(segments, key=lambda segment: -voxel_counts[segment.layer][segment.value])
    ranks = np.zeros((len(layers), 2**16 + 1), np.uint8)
    for rank, segment in enumerate(segments, 1):
        ranks[segment.layer, segment.value] = rank
    value_by_rank = np.array([0, *(get_label_value(segment.name, class_names) for segment in segments)], np.uint8)
    labels = np.empty(voxels.shape[:3], np.uint8)
    for k, plane in enumerate(voxels):
        max_ranks = np.max([ranks[layer].take(plane[..., layer], mode="clip") for layer in layers], axis=0)
        labels[k] = value_by_rank.take(max_ranks)
    return labels
