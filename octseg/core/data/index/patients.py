"""Assign a patient to each scan, for grouping scans into splits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from scipy.cluster.hierarchy import DisjointSet

from octseg.core.data.entries import Entry
from octseg.core.data.index.file_index import FileIndex
from octseg.core.data.scans.readers import ReaderRegistry

HEADER_ID_PREFIX = "\0header "
"""The prefix of the pseudonyms that replace patient ids from headers. No manifest or directory name can contain it."""


def assign_patients(file_index: FileIndex, bscan_counts: Mapping[Path, int]) -> list[Entry]:
    """Return the entries of `file_index` with their patients set.

    The sources, by precedence, are the manifest, the header id merged with the subdirectory, and the volume.
    """
    entries = file_index.entries
    if file_index.is_manifest and all(entry.patient for entry in entries):
        return entries
    pseudonyms = _read_header_pseudonyms(bscan_counts, file_index.files.readers)
    canonical_names = _merge_patient_names(entries, pseudonyms, file_index.is_manifest)

    def resolve_patient(entry: Entry) -> str | None:
        if file_index.is_manifest and entry.patient:
            return entry.patient
        if name := entry.patient or pseudonyms.get(entry.image):
            return canonical_names[name]
        if bscan_counts.get(entry.image, 1) > 1:
            return entry.name
        if file_index.is_manifest and file_index.dataset_description.volumes:
            return Path(entry.name).parent.as_posix()
        return None

    return [replace(entry, patient=resolve_patient(entry)) for entry in entries]


def _read_header_pseudonyms(images: Iterable[Path], readers: ReaderRegistry) -> dict[Path, str]:
    """Return a pseudonym for each of `images` whose header has a patient id. The ids never leave this function."""
    pseudonyms_by_id: dict[str, str] = {}
    pseudonyms = {}
    for image in images:
        if patient_id := readers.read_patient_id(image):
            pseudonyms[image] = pseudonyms_by_id.setdefault(patient_id, f"{HEADER_ID_PREFIX}{len(pseudonyms_by_id)}")
    return pseudonyms


def _merge_patient_names(entries: Sequence[Entry], pseudonyms: Mapping[Path, str], is_manifest: bool) -> dict[str, str]:
    """Map each explicit name and pseudonym to a canonical name. Two names of the same scan denote one patient."""
    unique_pseudonyms = set(pseudonyms.values())
    patients = DisjointSet([*unique_pseudonyms, *(entry.patient for entry in entries if entry.patient)])
    for entry in entries:
        if entry.patient and entry.image in pseudonyms:
            patients.merge(entry.patient, pseudonyms[entry.image])
    canonical_names: dict[str, str] = {}
    for names in patients.subsets():
        explicit_names = names - unique_pseudonyms
        use_explicit_name = len(explicit_names) == 1 or (explicit_names and is_manifest)
        canonical_names |= dict.fromkeys(names, min(explicit_names if use_explicit_name else names))
    return canonical_names
