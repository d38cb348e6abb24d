"""`dataset.toml`: the dataset metadata that cannot be derived from the scans and masks."""

import json
import math
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, field_validator, model_validator

from octseg.configs.options import Options, validate_options
from octseg.configs.sources import read_toml
from octseg.core.data.codes import MAX_CLASSES, NAME_OFFSET, MaskValue, to_code
from octseg.core.data.scans.limits import filter_plausible_spacing
from octseg.core.data.scans.scan import Acquisition
from octseg.errors import OctsegError

COLOR_OR_NAME_PATTERN = r"#[0-9a-fA-F]{6}|(?![0-9a-fA-F]{6}$|[\d\s.,()-]*$)[^#]+"


def _parse_mask_values(raw_value: Any) -> list[MaskValue]:
    values = raw_value if isinstance(raw_value, list | tuple) else [raw_value]
    for value in values:
        if type(value) is not int and not (isinstance(value, str) and re.fullmatch(COLOR_OR_NAME_PATTERN, value)):
            raise ValueError('expected an integer, a color such as "#ff0000", a label name, or a list of these')
    return list(values)


type MaskValues = Annotated[tuple[MaskValue, ...], BeforeValidator(_parse_mask_values)]


class DatasetDescription(Options):
    classes: dict[str, MaskValues] = {}  # noqa: RUF012 (pydantic copies defaults)
    """The mask values of each class. The first class is the background."""
    ignore: MaskValues = ()
    """Mask values that are excluded from all losses and metrics."""
    layers: tuple[str, ...] = ()
    """The classes that are layers, ordered from top to bottom."""
    spacing: tuple[float, float, float] | None = None
    """Millimeters between B-scans, rows and A-scans."""
    volumes: bool = False
    """Whether each subdirectory of images is one volume."""
    sparse: bool | None = None
    """Whether an empty B-scan in a label volume is unlabeled (true) or free of lesions (false)."""

    @property
    def declared_codes(self) -> list[int]:
        return [to_code(value) for values in (*self.classes.values(), self.ignore) for value in values]

    def apply_spacing(self, acquisition: Acquisition) -> Acquisition:
        """Return `acquisition` with the declared spacing, if any. Only raster scans have a B-scan spacing."""
        if not self.spacing:
            return acquisition
        bscan_spacing = (self.spacing[0] or acquisition.spacing[0]) if acquisition.pattern in ("volume", None) else None
        return replace(acquisition, spacing=(bscan_spacing, *self.spacing[1:]), spacing_origin="dataset.toml")

    def overrides_spacing(self, acquisition: Acquisition) -> bool:
        """Return whether the declared spacing differs from that of `acquisition` by more than 1% (rounding)."""
        pairs = zip(acquisition.spacing, self.apply_spacing(acquisition).spacing, strict=True)
        return any(stored and applied and not math.isclose(stored, applied, rel_tol=0.01) for stored, applied in pairs)

    @field_validator("spacing")
    @classmethod
    def _validate_spacing(cls, spacing: tuple[float, float, float]) -> tuple[float, float, float]:
        if filter_plausible_spacing(spacing) != (spacing[0] or None, *spacing[1:]):
            raise ValueError(
                "implausible for OCT; give mm between B-scans, rows and A-scans, like [0.12, 0.0039, 0.0117]"
            )
        return spacing

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if self.classes and not (2 <= len(self.classes) <= MAX_CLASSES and all(self.classes.values())):
            raise ValueError(f"[classes] needs 2 to {MAX_CLASSES} classes with a value each, the background first")
        if invalid := [name for name, values in self.classes.items() if to_code(values[0]) >= NAME_OFFSET]:
            raise ValueError(
                f'classes.{invalid[0]} needs a number or a color such as "#ff0000" first, as in [1, "IRF"]'
            )
        if len(set(self.declared_codes)) < len(self.declared_codes):
            raise ValueError("A mask value is used twice in [classes] and ignore")
        if self.classes and (undefined := [name for name in self.layers if name not in self.classes]):
            raise ValueError(f"layers lists {', '.join(undefined)}, which [classes] does not define")
        if len(set(self.layers)) < len(self.layers) or next(iter(self.classes), None) in self.layers:
            raise ValueError("layers must list each layer once, and must not list the background")
        return self


def read_description(directory: Path) -> DatasetDescription:
    """Read `dataset.toml` in `directory`. Its keys override those from nnU-Net's `dataset.json`.

    File names are case-insensitive, and may have the `.txt` suffix that Notepad appends.
    """
    paths = {path.name.lower().removesuffix(".txt"): path for path in sorted(directory.glob("[dD]*"), reverse=True)}
    path = paths.get("dataset.json")
    values = {}
    if path and (directory / "imagesTr").is_dir():
        values = _read_nnunet_description(path)
    if "dataset.toml" in paths:
        path = paths["dataset.toml"]
        values |= _normalize_keys(read_toml(path))
    try:
        return validate_options(DatasetDescription, values)
    except OctsegError as error:
        raise OctsegError(f"{path}: {error}") from error


def _normalize_keys(values: dict[str, Any]) -> dict[str, Any]:
    """Lowercase the top-level keys, and hoist settings written below `[classes]`, which TOML parses as classes."""
    values = {key.lower(): value for key, value in values.items()}
    if isinstance(classes := values.get("classes"), dict):
        for key in [key for key in classes if _is_setting(key.lower(), classes[key])]:
            values[key.lower()] = classes.pop(key)
    return values


def _is_setting(key: str, value: object) -> bool:
    """Return whether `key` is a setting, not a class. The type of `value` decides, so `layers` can name a class."""
    match key, value:
        case ("ignore", _) | ("layers", [str(), *_]) | ("spacing", list()):
            return True
        case "volumes" | "sparse", bool() | [bool(), *_]:
            return True
    return False


def _read_nnunet_description(path: Path) -> dict[str, Any]:
    """Read nnU-Net's `dataset.json`. Its label volumes are dense. Version 1 of the format maps values to names."""
    try:
        labels = json.loads(path.read_text("utf-8-sig"))["labels"]
        pairs = [(key, int(value)) if not key.isdecimal() else (value, int(key)) for key, value in labels.items()]
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        raise OctsegError(f"{path} needs 'labels' with one integer per name. Regions are not supported.") from error
    return _normalize_keys({"classes": dict(sorted(pairs, key=lambda pair: pair[1])), "sparse": False})
