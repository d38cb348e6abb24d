"""Find the image and mask directories of a data directory, for the common naming and nesting conventions."""

import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from natsort import natsorted

from octseg.core.data.entries import SPLITS
from octseg.core.data.file_names import is_unlabeled_name, parse_split_name
from octseg.core.data.scans.images import is_hidden_directory
from octseg.errors import OctsegError, join_truncated

log = logging.getLogger("octseg")
IMAGE_DIRECTORY_PATTERN = r"images?|imgs?|scans?|b-?scans?|octs?|volumes?|jpegimages"
MASK_DIRECTORY_PATTERN = (
    r"masks?|labels?|annotations?|anns?|gts?|ground[ _-]?truths?|seg(?:mentation)?s?|segmentationclass|rois?"
)
_SPLIT_PATTERN = "|".join(SPLITS)
_DIRECTORY_NAME_REGEX = re.compile(
    rf"(?:(?P<split_prefix>{_SPLIT_PATTERN})[ _-]?)?"
    rf"(?:(?P<images>{IMAGE_DIRECTORY_PATTERN})|(?:{MASK_DIRECTORY_PATTERN}))"
    rf"(?:[ _-]?(?P<split_suffix>{_SPLIT_PATTERN}|tr|ts))?"
)


class _DirectoryRole(NamedTuple):
    """A parsed directory name, such as `images`, `train_masks` or `labelsTr`."""

    has_images: bool
    """False for a mask directory."""
    split: str
    """Empty if the name has no split. nnU-Net's `tr` and `ts` are not normalized."""


@dataclass(frozen=True)
class DirectoryPair:
    images: Path
    masks: Path | None
    ancestor_names: tuple[str, ...]
    """The names that the path to `images` contributes: a split, a patient directory, or both."""


def find_directory_pairs(root: Path) -> list[DirectoryPair]:
    """Return the pairs in `root` or up to two levels below. Without any, `root` itself contains scans and masks."""
    if pairs := _find_direct_pairs(root, ()):
        return _add_unlabeled_pools(root, pairs)
    if pairs := _find_nested_pairs(root, (), 2):
        return _strip_common_ancestors(pairs)
    if mask_names := [path.name for path in _list_subdirectories(root) if _parse_role(path)]:
        raise OctsegError(f"{root} has {mask_names[0]}/ but no images/ directory. Put the scans in images/.")
    return [DirectoryPair(root, None, ())]


def is_image_directory(directory: Path) -> bool:
    role = _parse_role(directory)
    return role is not None and role.has_images


def _parse_role(directory: Path) -> _DirectoryRole | None:
    if not (match := _DIRECTORY_NAME_REGEX.fullmatch(directory.name.lower())):
        return None
    split = match["split_prefix"] or match["split_suffix"] or ""
    return _DirectoryRole(bool(match["images"]), SPLITS.get(split, split))


def _add_unlabeled_pools(root: Path, pairs: list[DirectoryPair]) -> list[DirectoryPair]:
    """Return `pairs` plus the `unlabeled` directories in `root`. Warn about unused directories named like data."""
    pools = [path for path in _list_subdirectories(root) if is_unlabeled_name(path.name)]
    all_pairs = list(pairs)
    for pool in pools:
        all_pairs += _find_direct_pairs(pool, ()) or [DirectoryPair(pool, None, ())]
    used_directories = {*pools, *(pair.images for pair in all_pairs), *(pair.masks for pair in all_pairs)}
    if unused_names := [
        path.name
        for path in _list_subdirectories(root)
        if path not in used_directories and (parse_split_name(path.name) or _parse_role(path))
    ]:
        log.warning("These directories next to %s are not used: %s.", all_pairs[0].images, join_truncated(unused_names))
    return all_pairs


def _strip_common_ancestors(pairs: list[DirectoryPair]) -> list[DirectoryPair]:
    """Remove the ancestor names, other than splits, that all `pairs` have. Such a directory is not a patient."""
    common_names = {
        name
        for name in pairs[0].ancestor_names
        if all(name in pair.ancestor_names for pair in pairs) and not parse_split_name(name)
    }
    return [
        replace(pair, ancestor_names=tuple(name for name in pair.ancestor_names if name not in common_names))
        for pair in pairs
    ]


def _find_nested_pairs(directory: Path, ancestor_names: tuple[str, ...], max_depth: int) -> list[DirectoryPair]:
    if not max_depth:
        return []
    pairs_by_child = {}
    for child in _list_subdirectories(directory):
        if not (child / "config.toml").exists():  # skip run directories, which may contain the demo's phantoms
            names = (*ancestor_names, child.name)
            pairs_by_child[child] = _find_direct_pairs(child, names) or _find_nested_pairs(child, names, max_depth - 1)
    if not any(pairs_by_child.values()):
        return []
    pairs, unused_names = [], []
    for child, child_pairs in pairs_by_child.items():
        if child_pairs:
            pairs += child_pairs
        elif parse_split_name(child.name) or is_unlabeled_name(child.name):  # these may contain scans directly
            pairs.append(DirectoryPair(child, None, (*ancestor_names, child.name)))
        else:
            unused_names.append(child.name)
    if unused_names:
        log.info(
            "These subdirectories of %s have no images/ and are not used: %s.", directory, join_truncated(unused_names)
        )
    return pairs


def _find_direct_pairs(directory: Path, ancestor_names: tuple[str, ...]) -> list[DirectoryPair]:
    """Pair each image directory directly in `directory` with the mask directory of the same split."""
    children_by_role: dict[_DirectoryRole, list[Path]] = {}
    for child in _list_subdirectories(directory):
        if role := _parse_role(child):
            children_by_role.setdefault(role, []).append(child)
    images: dict[str, Path] = {}
    masks: dict[str, Path] = {}
    for role, candidates in children_by_role.items():
        if role.has_images:
            images[role.split] = _select_directory(directory, candidates, "images")
        else:
            masks[role.split] = _select_directory(directory, candidates, "masks")
    if "" in images:
        return [DirectoryPair(images[""], masks.get(""), ancestor_names)]
    if "ts" in images and "ts" not in masks:  # nnU-Net's test scans, without labels
        log.info("%s has no labels and is not used.", images.pop("ts"))
    nnunet_splits = {"tr": ("train",) if "ts" in images else (), "ts": ("test",)}
    return [
        DirectoryPair(path, masks.get(split), (*ancestor_names, *nnunet_splits.get(split, (split,))))
        for split, path in images.items()
    ]


def _select_directory(parent: Path, candidates: list[Path], preferred_name: str) -> Path:
    if parent / preferred_name in candidates:
        return parent / preferred_name
    if len(candidates) > 1:
        names = join_truncated(path.name for path in candidates)
        raise OctsegError(f"{parent} has {names}. Rename the one to use to {preferred_name}.")
    return candidates[0]


def _list_subdirectories(directory: Path) -> list[Path]:
    return natsorted(
        (path for path in directory.iterdir() if path.is_dir() and not is_hidden_directory(path.name)), key=str
    )
