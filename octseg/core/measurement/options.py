"""The options of `measure`, and their precedence over the acquisition metadata stored in files."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, field_validator

from octseg.configs.options import Options
from octseg.core.data.description import DatasetDescription
from octseg.core.data.scans.limits import filter_plausible_spacing
from octseg.core.data.scans.scan import Acquisition, Direction, Eye, Pattern

CATEGORICAL_FIELDS = ("eye", "direction", "pattern")
"""The fields of `Acquisition`, other than `spacing`, that an option can override."""


def _parse_floats(value: str | Sequence[Any], expected_count: int, hint: str) -> tuple[float, ...]:
    try:
        numbers = tuple(float(item or 0) for item in (value.split(",") if isinstance(value, str) else value))
    except TypeError, ValueError:
        numbers = ()
    if len(numbers) != expected_count or not all(map(math.isfinite, numbers)):
        raise ValueError(hint)
    return numbers


def _parse_center(value: Any) -> Any:
    if isinstance(value, str) and value in ("fovea", "scan"):
        return value
    return _parse_floats(value, 2, "expected fovea, scan, or zero-based B-scan and A-scan indices, such as 24,256")


Center = Annotated[Literal["fovea", "scan"] | tuple[float, float], BeforeValidator(_parse_center)]


class MeasurementOptions(Options):
    spacing: tuple[float, float, float] | None = None
    eye: Eye | None = None
    direction: Direction | None = None
    pattern: Pattern | None = None
    center: Center = "fovea"

    @field_validator("spacing", mode="before")
    @classmethod
    def _parse_spacing(cls, value: Any) -> Any:
        if value is None:
            return None
        hint = "expected mm between B-scans (0 for a single B-scan), rows and A-scans, such as 0.12,0.0039,0.0117"
        spacing = _parse_floats(value, 3, hint)
        if filter_plausible_spacing(spacing) != (spacing[0] or None, *spacing[1:]):
            raise ValueError(f"implausible for OCT; {hint}")
        return spacing

    def resolve_acquisition(self, stored: Acquisition, description: DatasetDescription) -> Acquisition:
        """Resolve each field by precedence: these options, then `description`, then the value `stored` in the file."""
        fields: dict[str, Any] = {name: getattr(self, name) or getattr(stored, name) for name in CATEGORICAL_FIELDS}
        return self._select_spacing_source(description).apply_spacing(replace(stored, **fields))

    def find_overridden_fields(self, stored: Acquisition, description: DatasetDescription) -> list[str]:
        """Return the names of the fields of `stored` that conflict with these options or with `description`."""
        names = [
            name
            for name in CATEGORICAL_FIELDS
            if getattr(self, name) and getattr(stored, name) not in (None, getattr(self, name))
        ]
        return ["spacing", *names] if self._select_spacing_source(description).overrides_spacing(stored) else names

    def _select_spacing_source(self, description: DatasetDescription) -> DatasetDescription:
        return DatasetDescription(spacing=self.spacing) if self.spacing else description


def merge_acquisitions(primary: Acquisition, fallback: Acquisition) -> Acquisition:
    """Return `primary` with its missing spacings and `CATEGORICAL_FIELDS` taken from `fallback`."""
    bscan_spacing, row_spacing, ascan_spacing = (
        value or default or None for value, default in zip(primary.spacing, fallback.spacing, strict=True)
    )
    fields: dict[str, Any] = {name: getattr(primary, name) or getattr(fallback, name) for name in CATEGORICAL_FIELDS}
    return replace(primary, spacing=(bscan_spacing, row_spacing, ascan_spacing), **fields)
