"""Patient-level splits: detect leaks between splits, sample a validation split, and subsample the labels."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import DisjointSet

from octseg.core.data.entries import Entry
from octseg.core.data.file_names import fold_name
from octseg.core.data.index.patients import HEADER_ID_PREFIX
from octseg.errors import OctsegError, join_truncated

log = logging.getLogger("octseg")
VALIDATION_FRACTION = 0.2
MIN_PATIENTS = 5


def compute_group_ids(entries: Sequence[Entry], digests: Sequence[str]) -> list[int]:
    """Return an opaque id per entry: one per patient, or per scan without a patient. Equal `digests` merge groups."""
    groups = DisjointSet(digests)
    first_digests: dict[str, str] = {}
    for entry, digest in zip(entries, digests, strict=True):
        if entry.patient is not None:
            groups.merge(digest, first_digests.setdefault(entry.patient, digest))
    ids_by_root: dict[str, int] = {}
    return [ids_by_root.setdefault(groups[digest], len(ids_by_root)) for digest in digests]


def find_patient_leaks(entries: Sequence[Entry]) -> list[str]:
    """Return an error message for each patient that is in more than one split."""
    messages = []
    for patient, names in _find_keys_in_multiple_splits(entries, [entry.patient for entry in entries]):
        location = f"in {' and '.join(names)} ({', '.join(names.values())})"
        if patient.startswith(HEADER_ID_PREFIX):
            messages.append(
                f"One patient id is in the headers of scans {location}. "
                "If it is a placeholder, list the patients in a manifest."
            )
        else:
            messages.append(f"Patient '{patient}' is {location}. Keep each patient in one split.")
    return messages


def warn_of_similar_patients(entries: Sequence[Entry]) -> None:
    """Warn about patient names that differ only in case or leading zeros: a spreadsheet may convert 017 to 17."""
    spellings = defaultdict(set)
    for patient in {entry.patient for entry in entries if entry.patient}:
        spellings[re.sub(r"(?<![0-9])0+(?=[0-9])", "", fold_name(patient))].add(patient)
    if similar_names := sorted(" and ".join(sorted(names)) for names in spellings.values() if len(names) > 1):
        log.warning(
            "These similar names count as different patients. Check that this is intended: %s.",
            join_truncated(similar_names, separator="; "),
        )


def find_duplicate_leaks(entries: Sequence[Entry], digests: Sequence[str]) -> list[str]:
    """Return one error message per set of files that have identical B-scans in different splits."""
    leaks: dict[tuple[str, ...], str] = {}
    for _, names in _find_keys_in_multiple_splits(entries, digests):
        text = " and ".join(f"{name} ({split})" for split, name in names.items())
        leaks.setdefault(tuple(re.sub(r"#\d+$", "", name) for name in names.values()), text)
    return [f"{text} have the same pixels. Remove one copy." for text in leaks.values()]


def _find_keys_in_multiple_splits(
    entries: Sequence[Entry], keys: Iterable[str | None]
) -> list[tuple[str, dict[str, str]]]:
    """Return the `keys` that occur in more than one split, each with one entry name per split."""
    names: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for entry, key in zip(entries, keys, strict=True):
        if key is not None and entry.split:
            names[key].setdefault(entry.split, entry.name)
    return [(key, names_by_split) for key, names_by_split in names.items() if len(names_by_split) > 1]


def assign_splits(
    entries: Sequence[Entry], group_ids: Sequence[int], class_pixel_counts: Mapping[int, NDArray[np.int64]], seed: int
) -> list[Entry]:
    """Return `entries` with a split each: the declared one, else that of the group, else `train`.

    `class_pixel_counts` maps the index of each labeled entry to its per-class pixel counts.
    """
    group_splits = {group: entry.split for entry, group in zip(entries, group_ids, strict=True) if entry.split}
    if set(group_splits.values()) <= {"train"} and not all(entry.split for entry in entries):
        selected = _sample_validation_groups(entries, group_ids, class_pixel_counts, seed, excluded=set(group_splits))
        group_splits |= dict.fromkeys(selected, "val")
    return [
        replace(entry, split=entry.split or group_splits.get(group, "train"))
        for entry, group in zip(entries, group_ids, strict=True)
    ]


def _sample_validation_groups(
    entries: Sequence[Entry],
    group_ids: Sequence[int],
    class_pixel_counts: Mapping[int, NDArray[np.int64]],
    seed: int,
    excluded: set[int],
) -> list[int]:
    """Sample `VALIDATION_FRACTION` of the labeled groups, never one of `excluded` or the last that contains a class."""
    if any(entry.patient is None for entry in entries):
        log.info(
            "Not every scan has a patient, so no validation split is created. "
            "For a validation score, use one subdirectory per patient, or a 'patient' column in a manifest."
        )
        return []
    class_presence: dict[int, NDArray[np.bool_]] = {}
    for index, pixel_counts in class_pixel_counts.items():
        class_presence[group_ids[index]] = class_presence.get(group_ids[index], False) | (pixel_counts > 0)
    if len(class_presence) < MIN_PATIENTS:
        log.info("Fewer than %d patients have labels, so no validation split is created.", MIN_PATIENTS)
        return []
    groups_per_class, selected = np.sum(list(class_presence.values()), axis=0), list[int]()
    target_count = round(VALIDATION_FRACTION * len(class_presence))
    for group in np.random.default_rng([seed, 0]).permutation(sorted(class_presence.keys() - excluded)).tolist():
        if len(selected) < target_count and (groups_per_class[class_presence[group]] > 1).all():
            groups_per_class -= class_presence[group]
            selected.append(group)
    return selected


def subsample_labels(entries: Sequence[Entry], group_ids: Sequence[int], labeled: str, seed: int) -> list[Entry]:
    """Keep `labeled` (such as `10%`, or a count) training masks, patient by patient, so that the subsets are nested."""
    candidates = [index for index, entry in enumerate(entries) if entry.mask and entry.split == "train"]
    count = max(1, round(len(candidates) * float(labeled[:-1]) / 100)) if labeled.endswith("%") else int(labeled)
    if count > len(candidates):
        raise OctsegError(f"--labeled {labeled} is more than the {len(candidates)} labeled training scans.")
    rng = np.random.default_rng([seed, 1])
    patient_rank, scan_rank = rng.permutation(max(group_ids) + 1), rng.permutation(len(entries))
    excluded = set(sorted(candidates, key=lambda index: (patient_rank[group_ids[index]], scan_rank[index]))[count:])
    return [replace(entry, mask=None) if index in excluded else entry for index, entry in enumerate(entries)]
