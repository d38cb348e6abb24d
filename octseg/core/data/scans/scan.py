"""The `Scan` type that every reader returns. Unknown values are None."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from octseg.core.data.scans.limits import filter_plausible_spacing

type Spacing = tuple[float | None, float | None, float | None]
"""Millimeters between B-scans, rows and A-scans."""
Eye = Literal["OD", "OS"]
Pattern = Literal["volume", "line", "circle", "radial"]
Direction = Literal["inferior-first", "superior-first", "turned"]

METADATA_VERSION = 1


@dataclass(frozen=True)
class Acquisition:
    """The geometry of a scan relative to the eye."""

    spacing: Spacing = (None, None, None)
    """Millimeters between B-scans, rows and A-scans."""
    spacing_origin: str | None = None
    """The source of `spacing`, such as `header` or `dataset.toml`."""
    eye: Eye | None = None
    eye_origin: str | None = None
    pattern: Pattern | None = None
    direction: Direction | None = None
    """The position of the first B-scan, in a raster whose A-scans run from left to right in fundus view.

    A raster with any other known orientation, such as a vertical one, is `turned`.
    """

    @classmethod
    def from_header(
        cls,
        spacing: Sequence[float | None],
        eye: Eye | None = None,
        pattern: Pattern | None = None,
        direction: Direction | None = None,
    ) -> Self:
        """Create an acquisition from header values. `spacing` is in millimeters between B-scans, rows and A-scans.

        Implausible spacings and the placeholder 1 mm become None. So do the B-scan spacing and `direction` if
        `pattern` is set and is not `volume`.
        """
        bscan_spacing, row_spacing, ascan_spacing = filter_plausible_spacing(
            [None if step == 1 else step for step in spacing]
        )
        if pattern not in (None, "volume"):
            bscan_spacing = direction = None
        return cls(
            (bscan_spacing, row_spacing, ascan_spacing),
            "header" if bscan_spacing or row_spacing or ascan_spacing else None,
            eye,
            "header" if eye else None,
            "volume" if bscan_spacing else pattern,
            direction,
        )

    def to_metadata(self, **extra_fields: object) -> str:
        """Serialize the acquisition and `extra_fields` as versioned JSON, to be stored in an output file."""
        return json.dumps({"octseg": METADATA_VERSION, **asdict(self), **extra_fields}, default=float)

    @staticmethod
    def from_metadata(metadata: str | bytes) -> Acquisition | None:
        """Parse the output of `to_metadata`. Return None for any other text, or for another `METADATA_VERSION`."""
        try:
            if json.loads(metadata)["octseg"] != METADATA_VERSION:
                return None
            acquisition = _get_acquisition_adapter().validate_json(metadata)
        except ValueError, LookupError, TypeError:
            return None
        return replace(acquisition, spacing=filter_plausible_spacing(acquisition.spacing))


@cache
def _get_acquisition_adapter() -> TypeAdapter[Acquisition]:
    return TypeAdapter(Acquisition)


@dataclass(frozen=True)
class Grid:
    """The mapping from the voxels of a file to world coordinates, as used by viewers such as 3D Slicer."""

    affine: NDArray[np.float64]
    """Shape (4, 4). Maps the file's voxel index (i, j, k), fastest axis first, to RAS millimeters."""
    axes: tuple[int, int, int] = (2, 1, 0)
    """The indices into (i, j, k) of the B-scan, depth and A-scan axes."""


@dataclass(frozen=True)
class Scan:
    """One B-scan or a stack of B-scans, with the metadata of their file."""

    pixels: NDArray[Any]
    """Display intensities of shape (B-scan, depth, A-scan), with any numeric dtype and range."""
    acquisition: Acquisition = Acquisition()
    grid: Grid | None = None
    """Set only for the volume formats that viewers open."""
    boundaries: Mapping[str, NDArray[np.floating[Any]]] = field(default_factory=dict)
    """Layer boundaries stored in the file, top to bottom: (B-scan, A-scan) depths in pixels, NaN where missing.

    Depth 0 is the upper edge of the first row, so a row belongs to the layer that contains its center.
    """
    regions: Mapping[str, NDArray[np.floating[Any]]] = field(default_factory=dict)
    """Lesions stored in the file, by name, in the shape of `pixels`: 1 inside, 0 outside and NaN where unlabeled."""
