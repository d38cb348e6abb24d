"""Read a data directory: pair scans and masks by name, and derive patients and splits from the directory names."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from octseg.core.data.entries import Entry
from octseg.core.data.file_names import MASK_AFFIX, Stem, is_mask_name, is_unlabeled_name, parse_split_name, strip_affix
from octseg.core.data.index.layout import DirectoryPair, find_directory_pairs
from octseg.core.data.index.manifest import is_manifest
from octseg.core.data.index.pairing import (
    ImageLookup,
    exclude_auxiliary_files,
    filter_label_files,
    get_label_suffixes,
    get_stem,
    index_by_stem,
)
from octseg.core.data.labels.formats.coco import is_coco, match_listed_images
from octseg.core.data.labels.formats.dispatch import is_annotation
from octseg.core.data.problems import Problems
from octseg.core.data.scans.images import find_files
from octseg.core.data.scans.readers import ReaderRegistry
from octseg.errors import OctsegError, join_truncated

log = logging.getLogger("octseg")
CONTACT_SHEET_NAME = "octseg-check.png"
"""The image that `check` writes to the working directory, which may be the data directory."""
NON_LABEL_STEMS = ("Thumbs", "desktop", "classes", "README")


class _ClassifiedFiles(NamedTuple):
    """The files of one `DirectoryPair`, by type."""

    images: dict[Stem, Path]
    masks: list[tuple[Stem, Path]]
    coco_files: list[Path]
    """Each of these labels multiple scans."""


class _DiscoveredEntry(NamedTuple):
    entry: Entry
    """The patient and the split are not assigned yet."""
    pair: DirectoryPair
    stem: Stem
    """The stem of the image, relative to `pair.images`."""


def read_directory(root: Path, readers: ReaderRegistry, problems: Problems) -> list[Entry]:
    """Return the entries under `root`. A subdirectory is a patient unless it is a split, `labeled` or `unlabeled`."""
    _reject_manifests(root)
    pairs = find_directory_pairs(root)
    for intermediate_directory in {
        parent for pair in pairs for parent in pair.images.parents if root in parent.parents
    }:
        _reject_manifests(intermediate_directory)
    discovered = []
    for pair in pairs:
        discovered += _build_entries(pair, _classify_files(pair, root, readers, problems), root, problems)
    if not discovered:
        raise OctsegError(f"{root} has no images/ directory with scans. Put scans in images/ and masks in masks/.")
    entries = _assign_patients_and_splits(discovered, root, problems)
    non_pool_entries = (entry for entry in entries if not any(map(is_unlabeled_name, entry.name.split("/"))))
    unassigned_patients = sorted({entry.patient for entry in non_pool_entries if entry.patient and not entry.split})
    if unassigned_patients and any(entry.split == "train" for entry in entries):
        problems.add_problem(
            f"{root} has a train directory next to {join_truncated(unassigned_patients)}. "
            "Move those into train, val or test."
        )
    if patients := list(dict.fromkeys(entry.patient for entry in entries if entry.patient)):
        log.info("Each of %d subdirectories counts as one patient: %s.", len(patients), join_truncated(patients, 3))
    return entries


def _reject_manifests(directory: Path) -> None:
    tables = (path for path in sorted(directory.iterdir()) if path.suffix.lower() in (".csv", ".tsv"))
    if manifests := [path.name for path in tables if is_manifest(path)]:
        raise OctsegError(
            f"{directory} contains manifests ({join_truncated(manifests)}), and reading the whole directory would "
            f"include their test scans. Pass a manifest instead: {directory / manifests[0]}"
        )


def _assign_patients_and_splits(discovered: Sequence[_DiscoveredEntry], root: Path, problems: Problems) -> list[Entry]:
    """Derive patients and splits from directory names. Ancestors of images/ take precedence over its descendants."""
    has_inner_train = any(parse_split_name(name) == "train" for _, _, stem in discovered for name in stem[:-1])
    entries = []
    outer_patients_by_inner: dict[str, set[str]] = {}
    for entry, pair, stem in discovered:
        outer_names = _exclude_pool_names(pair.ancestor_names)
        inner_names = _exclude_pool_names(stem if entry.image.is_dir() else stem[:-1])
        # Below the first level, `test` may name a visit. It is a split only if some inner directory is `train`.
        split_candidates = outer_names + (inner_names if has_inner_train else inner_names[:1])
        split = next(filter(None, map(parse_split_name, split_candidates)), None)
        if inner_names and parse_split_name(inner_names[0]):
            inner_names = inner_names[1:]
        outer_patient = next((name for name in outer_names if not parse_split_name(name)), None)
        inner_patient = inner_names[0] if inner_names else None
        if outer_patient and inner_patient:
            outer_patients_by_inner.setdefault(inner_patient, set()).add(outer_patient)
        entries.append(replace(entry, patient=outer_patient or inner_patient, split=split))
    if conflicts := [
        f"{name} is in {join_truncated(sorted(outer_patients), 3)}"
        for name, outer_patients in outer_patients_by_inner.items()
        if len(outer_patients) > 1
    ]:
        problems.add_problem(
            f"It is unclear which directories of {root} are patients: {conflicts[0]}. List the patients in a manifest."
        )
    return entries


def _exclude_pool_names(directory_names: Stem) -> list[str]:
    """Return `directory_names` without `unlabeled` and `labeled`."""
    return [name for name in directory_names if not is_unlabeled_name(name) and not is_unlabeled_name(f"un{name}")]


def _build_entries(
    pair: DirectoryPair, files: _ClassifiedFiles, root: Path, problems: Problems
) -> list[_DiscoveredEntry]:
    """Return one entry per mask and per unlabeled image. A directory with a mask replaces the images inside it."""
    labeled = _build_labeled_entries(pair, files, root, problems)
    volumes = {stem: entries for stem, entries in labeled.items() if entries[0].image.is_dir()}
    discovered = []
    for stem, image in files.images.items():
        if stem[:-1] not in volumes:
            entries = labeled.get(stem) or [Entry(image.relative_to(root).as_posix(), image)]
            discovered += [_DiscoveredEntry(entry, pair, stem) for entry in entries]
        elif stem in labeled:
            problems.add_problem(f"{image} has two masks: {labeled[stem][0].mask} and {volumes[stem[:-1]][0].mask}.")
    return discovered + [_DiscoveredEntry(entry, pair, stem) for stem, entries in volumes.items() for entry in entries]


def _build_labeled_entries(
    pair: DirectoryPair, files: _ClassifiedFiles, root: Path, problems: Problems
) -> dict[Stem, list[Entry]]:
    """Return an entry for each mask, grouped by the stem of its image or directory of B-scans."""
    images, lookup = files.images, ImageLookup(files.images)
    labeled: dict[Stem, list[Entry]] = {}

    def add_entry(stem: Stem, image: Path, mask: Path, bscan_index: int | None = None) -> None:
        name = image.relative_to(root).as_posix()
        entry = Entry(name, image, mask, bscan=bscan_index or 0, is_single_bscan=bscan_index is not None)
        labeled.setdefault(stem, []).append(entry)

    for mask_stem, mask in files.masks:
        if stem := lookup.find_image(mask_stem):
            add_entry(stem, images[stem], mask)
        elif stem := lookup.find_directory(mask_stem):
            add_entry(stem, images[lookup.directories[stem][0]].parent, mask)
        elif bscan_location := lookup.find_bscan(mask_stem):
            stem, bscan_index = bscan_location
            add_entry(stem, images[stem], mask, bscan_index)
        else:
            problems.add_problem(f"There is no image in {pair.images} for the mask {mask}. Give both the same name.")
    for coco_file in files.coco_files:
        with problems.collect_errors():
            for stem in match_listed_images(coco_file, images):
                add_entry(stem, images[stem], coco_file)
    return labeled


def _classify_files(pair: DirectoryPair, root: Path, readers: ReaderRegistry, problems: Problems) -> _ClassifiedFiles:
    """Classify the files of `pair` as images, masks or COCO files.

    Sidecar labels, which are in the image directory, are used only if the mask directory has no labels, because
    exported masks supersede their source annotations.
    """
    suffixes = get_label_suffixes(readers)
    images, sidecars = _find_scans_and_sidecars(pair, readers, problems)
    masks = filter_label_files(find_files(pair.masks, suffixes), readers) if pair.masks else []
    if pair.masks and (unused := _find_unused_label_files(pair, masks, sidecars if masks else (), readers)):
        log.warning("These files are not used as labels: %s.", join_truncated(unused))
    if pair.masks and masks:
        coco_files = _filter_coco_files(masks)
        by_stem = index_by_stem((path for path in masks if path not in coco_files), pair.masks, suffixes, problems)
        return _ClassifiedFiles(images, list(exclude_auxiliary_files(by_stem).items()), coco_files)
    parent_json_files = [] if pair.masks or pair.images == root else sorted(pair.images.parent.glob("*.json"))
    coco_files = _filter_coco_files([*sorted(sidecars), *parent_json_files])
    sidecar_masks = [(stem, path) for path, stem in sidecars.items() if path not in coco_files]
    return _ClassifiedFiles(images, sidecar_masks, coco_files)


def _find_scans_and_sidecars(
    pair: DirectoryPair, readers: ReaderRegistry, problems: Problems
) -> tuple[dict[Stem, Path], dict[Path, Stem]]:
    """Partition `pair.images` into scans and sidecar labels: annotation files, and `x_mask` if an image `x` exists."""
    suffixes = get_label_suffixes(readers)
    paths = filter_label_files(
        [path for path in find_files(pair.images, suffixes) if path.name != CONTACT_SHEET_NAME], readers
    )
    stems = {path: get_stem(path, pair.images, suffixes) for path in paths}
    annotations = {path for path in paths if is_annotation(path)}
    mask_candidates = {path for path, stem in stems.items() if strip_affix(stem, MASK_AFFIX) != stem}
    lookup = ImageLookup(
        {stems[path]: path for path in paths if path not in annotations and path not in mask_candidates}
    )
    sidecars = {
        path: stem
        for path, stem in stems.items()
        if path in annotations or (path in mask_candidates and (lookup.find_image(stem) or lookup.find_directory(stem)))
    }
    scans = [path for path in paths if path not in sidecars]
    if not pair.masks and (unmatched_masks := [path for path in scans if any(map(is_mask_name, stems[path]))]):
        problems.add_problem(
            f"These files are named like masks, but match no image: {join_truncated(unmatched_masks)}. "
            "Rename or move them."
        )
    images = index_by_stem(scans, pair.images, suffixes, problems)
    is_nnunet = pair.images.name.lower() in ("imagestr", "imagests")
    if is_nnunet and (channels := [path for path in images.values() if "_0001." in path.name]):
        raise OctsegError(f"{channels[0]} is a second channel, but octseg reads only one. Keep only the _0000 files.")
    return images, sidecars


def _filter_coco_files(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if path.suffix.lower() == ".json" and is_coco(path)]


def _find_unused_label_files(
    pair: DirectoryPair, masks: Sequence[Path], sidecars: Iterable[Path], readers: ReaderRegistry
) -> list[Path]:
    """Return the `sidecars` and the files in `pair.masks` that may be labels, but whose stem is not among `masks`."""
    assert pair.masks
    mask_stems = {path.relative_to(pair.masks).with_suffix("") for path in masks}
    used_files = {file for path in masks for file in readers.list_constituent_files(path)}
    candidates = {pair.masks: find_files(pair.masks, [""]), pair.images: sorted(sidecars)}
    return [
        path
        for directory, paths in candidates.items()
        for path in paths
        if path.relative_to(directory).with_suffix("") not in mask_stems
        and path not in used_files
        and path.stem not in NON_LABEL_STEMS
    ]
