"""DICOM Ophthalmic Tomography."""

import io
import math
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octseg import Acquisition, Direction, Grid, OctsegError, Pattern, Reader, Scan, affine_of, check_shape
from octseg.plugins.readers._errors import make_mismatch_error, suppress_read_errors, translate_read_errors
from octseg.plugins.readers._geometry import EYES, infer_scan_pattern
from octseg.plugins.readers._pixel_data import check_decompressed_size

TOMOGRAPHY_UID = "1.2.840.10008.5.1.4.1.1.77.1.5.4"
SECONDARY_CAPTURE_UID_PREFIX = "1.2.840.10008.5.1.4.1.1.7."
DEFLATED_SYNTAX_UID = "1.2.840.10008.1.2.1.99"
TAG_AFTER_PATIENT_ID, TAG_AFTER_INSTANCE_NUMBER, PIXEL_DATA_TAG = 0x00100021, 0x00200014, 0x7FE00008
"""Values for the `stop_tag` of `_read_header`."""
MAX_ELEMENTS = 10_000
PATTERNS: dict[str, Pattern] = {
    "128279": "volume",
    "128280": "volume",
    "128281": "line",
    "128282": "radial",
    "128283": "radial",
    "128284": "circle",
    "128285": "circle",
    "128287": "radial",
}
"""Scan patterns by the CodeValue in ScanPatternTypeCodeSequence."""


class DicomReader(Reader):
    """DICOM Ophthalmic Tomography files of one or many frames."""

    suffixes = (".dcm", ".dicom")

    def read(self, path: Path) -> Scan:
        with translate_read_errors(path, "a DICOM file"):
            header = _read_header(path)
            if not _is_oct(header):
                raise OctsegError(f"{path} is not an OCT scan: its DICOM SOP class is not Ophthalmic Tomography.")
            shape = int(header.get("NumberOfFrames") or 1), header.Rows, header.Columns
            check_shape(path, shape)
            frames = header.get("PerFrameFunctionalGroupsSequence") or []
            if len(frames) not in (0, shape[0]):
                raise make_mismatch_error(path)
            pixels = _read_pixels(path, header, shape)
            if header.PhotometricInterpretation == "MONOCHROME1":
                pixels = -1 - pixels if header.PixelRepresentation else 2**header.BitsStored - 1 - pixels
            distances = _compute_frame_distances(header, frames)
            return Scan(
                pixels,
                _parse_acquisition(header, frames, distances, shape[0]),
                _compute_grid(header, frames, distances),
            )

    def takes(self, path: Path) -> bool:
        with suppress_read_errors(path):
            return _is_oct(_read_header(path))
        return True

    def patient(self, path: Path) -> str | None:
        with suppress_read_errors(path):
            return str(_read_header(path, stop_tag=TAG_AFTER_PATIENT_ID).get("PatientID") or "").strip() or None
        return None

    def place(self, path: Path) -> float | None:
        with suppress_read_errors(path):
            return float(_read_header(path, stop_tag=TAG_AFTER_INSTANCE_NUMBER).InstanceNumber)
        return None


def _read_header(path: Path, stop_tag: int = PIXEL_DATA_TAG) -> Any:
    """Return a dataset of the elements before `stop_tag`."""
    from pydicom.filereader import read_file_meta_info, read_partial

    if read_file_meta_info(path).TransferSyntaxUID == DEFLATED_SYNTAX_UID:  # pydicom would decompress the entire file
        raise OctsegError(f"{path} is a deflated DICOM file. Decompress it first, such as with `gdcmconv --raw`.")
    element_counter = count()
    with path.open("rb") as file:
        return read_partial(file, stop_when=lambda tag, *_: tag >= stop_tag or next(element_counter) > MAX_ELEMENTS)


def _is_oct(header: Any) -> bool:
    sop_class = header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID
    return sop_class == TOMOGRAPHY_UID or (
        f"{sop_class}.".startswith(SECONDARY_CAPTURE_UID_PREFIX) and header.get("Modality") == "OPT"
    )


def _read_pixels(path: Path, header: Any, shape: tuple[int, int, int]) -> NDArray[Any]:
    from pydicom import dcmread, uid
    from pydicom.encaps import generate_frames
    from pydicom.pixels import get_decoder, iter_pixels, pixel_array

    if header.SamplesPerPixel != 1:
        raise OctsegError(f"{path} is a color image. Export the OCT scan data, not a screenshot.")
    syntax = header.file_meta.TransferSyntaxUID
    size, stored_size = math.prod(shape) * header.BitsAllocated // 8, path.stat().st_size
    if not syntax.is_compressed:
        dataset = dcmread(path)
        if not size <= len(dataset.PixelData) <= size + 1:
            raise make_mismatch_error(path)
        return pixel_array(dataset, view_only=True).reshape(shape)
    if not get_decoder(syntax).is_available:
        raise OctsegError(f"{path} is compressed as {syntax.name}. To read it, install the package python-gdcm.")
    dataset = dcmread(path)
    frames = list(generate_frames(dataset.PixelData, number_of_frames=shape[0]))
    is_pillow_format = syntax == uid.JPEGBaseline8Bit or syntax in uid.JPEG2000TransferSyntaxes
    if len(frames) != shape[0] or (
        is_pillow_format and any(Image.open(io.BytesIO(frame)).size != shape[:0:-1] for frame in frames)
    ):
        raise make_mismatch_error(path)
    check_decompressed_size(path, size, stored_size, (frame.nbytes for frame in iter_pixels(dataset)))
    try:
        return pixel_array(dataset).reshape(shape)
    except RuntimeError:
        raise OctsegError(
            f"{path} is damaged, or its {syntax.name} requires another decoder: install the package python-gdcm."
        ) from None


def _get_first_item(dataset: Any, sequence: str) -> Any:
    return (dataset.get(sequence) or [{}])[0]


def _find_element(header: Any, frames: Any, sequence: str, name: str) -> Any:
    """Look up `name` in `sequence` of the shared group, then of the first frame's group, then at the top level."""
    groups = [_get_first_item(header, "SharedFunctionalGroupsSequence"), *frames[:1]]
    for dataset in (*(_get_first_item(group, sequence) for group in groups), header):
        if value := dataset.get(name):
            return value
    return None


def _get_pixel_spacing(header: Any, frames: Any) -> tuple[float, float]:
    """Return the row spacing and the A-scan spacing in millimeters, or zeros if they are absent."""
    row_spacing, ascan_spacing = _find_element(header, frames, "PixelMeasuresSequence", "PixelSpacing") or (0, 0)
    return float(row_spacing), float(ascan_spacing)


def _get_position(frame: Any) -> Any:
    return _get_first_item(frame, "PlanePositionSequence").get("ImagePositionPatient")


def _compute_frame_distances(header: Any, frames: Any) -> NDArray[np.float64]:
    """Return the millimeters between consecutive `frames`, or [0] if they have no positions.

    The distances are signed if the file specifies the plane orientation.
    """
    positions = [_get_position(frame) for frame in frames]
    has_positions = len(positions) > 1 and all(positions)
    displacements = np.diff(np.array(positions, float), axis=0) if has_positions else np.zeros((1, 3))
    if orientation := _find_element(header, frames, "PlaneOrientationSequence", "ImageOrientationPatient"):
        return displacements @ np.cross(*np.reshape(orientation, (2, 3)))
    return np.linalg.norm(displacements, axis=1)


def _parse_acquisition(header: Any, frames: Any, distances: NDArray[np.float64], bscan_count: int) -> Acquisition:
    distance = None
    if bscan_count > 1 and np.allclose(distances, distances.mean(), rtol=0.25, atol=0):
        distance = round(abs(float(distances.mean())), 9) or _get_declared_distance(header, frames)
    eye = (
        header.get("ImageLaterality")
        or header.get("Laterality")
        or _find_element(header, frames, "FrameAnatomySequence", "FrameLaterality")
    )
    pattern, direction = _detect_pattern(header, frames)
    return Acquisition.from_header((distance, *_get_pixel_spacing(header, frames)), EYES.get(eye), pattern, direction)


def _get_declared_distance(header: Any, frames: Any) -> float:
    slice_spacing = _find_element(header, frames, "PixelMeasuresSequence", "SpacingBetweenSlices")
    return float(slice_spacing or _find_element(header, frames, "PixelMeasuresSequence", "SliceThickness") or 0)


def _detect_pattern(header: Any, frames: Any) -> tuple[Pattern | None, Direction | None]:
    """Return the pattern and direction of `frames` on the fundus image. A pattern in `header` takes precedence."""
    locations = [_get_first_item(frame, "OphthalmicFrameLocationSequence") for frame in frames]
    lines = [location.get("ReferenceCoordinates") or () for location in locations]  # pairs of row and column
    pattern = direction = None
    if lines and all(len(line) == 4 for line in lines):
        pattern, direction, _ = infer_scan_pattern(np.array(lines)[:, [1, 0, 3, 2]])
    elif any(location.get("OphthalmicImageOrientation") == "NONLINEAR" for location in locations):
        pattern = "circle"
    return PATTERNS.get(_get_first_item(header, "ScanPatternTypeCodeSequence").get("CodeValue"), pattern), direction


def _compute_grid(header: Any, frames: Any, distances: NDArray[np.float64]) -> Grid:
    """Return the grid as ITK computes it for this SOP class.

    ITK uses the spacing only if the frames are evenly spaced, and reads the orientation only from the top level.
    """
    row_spacing, ascan_spacing = _get_pixel_spacing(header, frames)
    is_uniform = distances.all() and np.ptp(distances) < 1e-3
    has_spacing = is_uniform and row_spacing and ascan_spacing
    scales = np.array([ascan_spacing, row_spacing, distances.mean()] if has_spacing else [1, 1, 1])
    row, column = np.reshape(header.get("ImageOrientationPatient") or (1, 0, 0, 0, 1, 0), (2, 3))
    origin = _get_position(frames[0]) if frames else None
    return Grid(affine_of(scales[:, None] * [row, column, np.cross(row, column)], origin or ()))
