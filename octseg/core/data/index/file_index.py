"""The files that `--data` refers to (a directory, a manifest or one scan), and their `dataset.toml`."""

from dataclasses import dataclass, replace
from pathlib import Path

from octseg.core.data.description import DatasetDescription, read_description
from octseg.core.data.entries import Entry
from octseg.core.data.index.directory import read_directory
from octseg.core.data.index.manifest import read_manifest
from octseg.core.data.labels.files import DataFiles
from octseg.core.data.problems import Problems
from octseg.core.data.scans.images import IMAGE_SUFFIXES
from octseg.core.data.scans.readers import ReaderRegistry, match_suffix
from octseg.errors import OctsegError


@dataclass(frozen=True)
class FileIndex:
    path: Path
    entries: list[Entry]
    files: DataFiles
    has_valid_description: bool
    """False if reading `dataset.toml` failed, in which case the classes cannot be determined."""
    is_manifest: bool

    @property
    def dataset_description(self) -> DatasetDescription:
        return self.files.description


def build_file_index(path: Path, problems: Problems) -> FileIndex:
    if not path.exists():
        raise OctsegError(f"There is no directory or manifest at {path}.")
    readers = ReaderRegistry()
    description = None
    with problems.collect_errors():
        description = read_description(path if path.is_dir() else path.parent)
    is_manifest = not (path.is_dir() or match_suffix(path, readers.by_suffix))
    entries = []
    with problems.collect_errors():
        if is_manifest:
            entries = read_manifest(path, problems)
        elif path.is_dir():
            entries = read_directory(path, readers, problems)
        else:
            entries = [Entry(path.name, path)]
    if not is_manifest and not problems and not any(entry.mask for entry in entries):
        entries = list(map(_use_embedded_labels, entries))
    files = DataFiles(description or DatasetDescription(), readers)
    return FileIndex(path, _propagate_held_out_splits(entries), files, description is not None, is_manifest)


def _use_embedded_labels(entry: Entry) -> Entry:
    """Use the scan file as its own mask, for a dataset without mask files. Plain image formats embed no labels."""
    return entry if entry.image.name.lower().endswith(IMAGE_SUFFIXES) else replace(entry, mask=entry.image)


def _propagate_held_out_splits(entries: list[Entry]) -> list[Entry]:
    """Assign each entry that has no split to `val` or `test` if its patient is in that split."""
    held_out = {entry.patient: entry.split for entry in entries if entry.patient and entry.split in ("val", "test")}
    return [
        replace(entry, split=held_out[entry.patient]) if not entry.split and entry.patient in held_out else entry
        for entry in entries
    ]
