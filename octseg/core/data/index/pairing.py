"""Match masks to scans by file name."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from octseg.core.data.file_names import IMAGE_AFFIX, MASK_AFFIX, Stem, fold_name, strip_affix
from octseg.core.data.labels.formats import dispatch
from octseg.core.data.problems import Problems
from octseg.core.data.scans.readers import ReaderRegistry, match_suffix

UNCERTAINTY_DIRECTORY, BOUNDARIES_DIRECTORY, SOURCES_DIRECTORY = AUXILIARY_DIRECTORIES = (
    "uncertainty",
    "boundaries",
    "sources",
)
"""The subdirectories that `predict` writes next to its masks."""


def get_stem(path: Path, directory: Path, suffixes: Collection[str]) -> Stem:
    """Return the stem of `path` relative to `directory`, in NFC because macOS and Windows normalize differently."""
    name = path.relative_to(directory).as_posix()
    return tuple(unicodedata.normalize("NFC", name[: len(name) - len(match_suffix(path, suffixes))]).split("/"))


def index_by_stem(
    paths: Iterable[Path], directory: Path, suffixes: Collection[str], problems: Problems
) -> dict[Stem, Path]:
    paths_by_stem: dict[Stem, Path] = {}
    for path in paths:
        if (first := paths_by_stem.setdefault(get_stem(path, directory, suffixes), path)) != path:
            problems.add_problem(f"{first} and {path} have the same name except for the suffix. Rename or remove one.")
    return paths_by_stem


def get_label_suffixes(readers: ReaderRegistry) -> list[str]:
    return [*readers.by_suffix, *dispatch.SUFFIXES]


def filter_label_files(paths: Collection[Path], readers: ReaderRegistry) -> list[Path]:
    scans = set(readers.filter_scan_files(paths))
    return [path for path in paths if path in scans or dispatch.is_annotation(path)]


def exclude_auxiliary_files(masks: Mapping[Stem, Path]) -> dict[Stem, Path]:
    """Return `masks` without the maps and tables that `predict` writes to `AUXILIARY_DIRECTORIES` for each mask."""
    return {stem: path for stem, path in masks.items() if not (stem[0] in AUXILIARY_DIRECTORIES and stem[1:] in masks)}


class ImageLookup:
    """The scans of one directory, indexed by every name that a mask may use to refer to them."""

    def __init__(self, images: Mapping[Stem, Path]) -> None:
        self.paths_by_stem = images
        self.stems_by_alias: dict[Stem, set[Stem]] = {}
        self.directories: dict[Stem, list[Stem]] = {}
        for stem, path in images.items():
            self.directories.setdefault(stem[:-1], []).append(stem)
            for alias in (
                stem,
                strip_affix(stem, IMAGE_AFFIX),
                strip_affix(stem, "0000"),
                (*stem[:-1], path.name),
                (*stem[:-1], ""),
            ):
                self.stems_by_alias.setdefault(_fold_stem(alias), set()).add(stem)

    def find_image(self, mask_stem: Stem) -> Stem | None:
        """Return the stem of the image that `mask_stem` matches, or None if there is no unique match."""
        if mask_stem in self.paths_by_stem:
            return mask_stem
        for alias in (mask_stem, strip_affix(mask_stem, MASK_AFFIX)):
            if len(matches := self.stems_by_alias.get(_fold_stem(alias), set())) == 1:
                return min(matches)
        return None

    def find_directory(self, mask_stem: Stem) -> Stem | None:
        """Return the stem of the directory of B-scans that `mask_stem` matches, or None."""
        return next((key for key in (mask_stem, strip_affix(mask_stem, MASK_AFFIX)) if key in self.directories), None)

    def find_bscan(self, mask_stem: Stem) -> tuple[Stem, int] | None:
        """Return (volume stem, B-scan index) for a `mask_stem` such as `volume/12`, or None."""
        name = strip_affix(mask_stem, MASK_AFFIX)[-1]
        volume = self.find_image(mask_stem[:-1]) if len(mask_stem) > 1 and re.fullmatch(r"[0-9]{1,6}", name) else None
        return (volume, int(name)) if volume else None


def _fold_stem(stem: Stem) -> Stem:
    return tuple(map(fold_name, stem))
