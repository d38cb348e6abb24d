"""Match each scan to its file in a directory of predictions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from octseg.core.data.entries import Entry
from octseg.core.data.file_names import MASK_AFFIX, strip_affix
from octseg.core.data.index.pairing import (
    exclude_auxiliary_files,
    filter_label_files,
    get_label_suffixes,
    get_stem,
    index_by_stem,
)
from octseg.core.data.labels.files import is_single_image
from octseg.core.data.problems import Problems
from octseg.core.data.scans.images import find_files
from octseg.core.data.scans.readers import ReaderRegistry
from octseg.errors import OctsegError, join_truncated


def match_predictions(directory: Path, entries: Sequence[Entry], readers: ReaderRegistry) -> list[Entry]:
    """Return `entries` with `mask` set to the matching file in `directory`. A file must match only one image."""
    lookup = _PredictionLookup(directory, readers)
    matched_entries = [lookup.match_entry(entry) for entry in entries]
    entries_by_file: defaultdict[Path | None, list[Entry]] = defaultdict(list)
    for entry in matched_entries:
        entries_by_file[entry.mask].append(entry)
    unmatched_names = []
    for file, file_entries in entries_by_file.items():
        if file is None or len({entry.image for entry in file_entries}) > 1:
            unmatched_names += [entry.name for entry in file_entries]
    if unmatched_names:
        raise OctsegError(
            f"--predictions {directory} has no unique prediction for {len(unmatched_names)} scans: "
            f"{join_truncated(unmatched_names)}."
        )
    return matched_entries


class _PredictionLookup:
    def __init__(self, directory: Path, readers: ReaderRegistry) -> None:
        self._suffixes = get_label_suffixes(readers)
        self._list_bscan_files = cache(readers.list_bscan_files)
        label_files, problems = filter_label_files(find_files(directory, self._suffixes), readers), Problems()
        files = exclude_auxiliary_files(index_by_stem(label_files, directory, self._suffixes, problems))
        problems.raise_if_any()
        self._files_by_stem = {strip_affix(stem, MASK_AFFIX): path for stem, path in files.items()} | files

    def match_entry(self, entry: Entry) -> Entry:
        """Return `entry` with `mask` set to its prediction, or to None if there is none.

        A directory of B-scans may have one prediction per volume or one per file, regardless of how it is labeled.
        """
        image = entry.image
        if image_match := self._find_prediction(image):
            return replace(entry, mask=image_match, is_single_bscan=False)
        if image.is_dir():
            files = self._list_bscan_files(image)
            file = files[min(entry.bscan, len(files) - 1)]
            return replace(entry, image=file, mask=self._find_prediction(file), bscan=0, is_single_bscan=False)
        if entry.mask and (mask_match := self._find_prediction(entry.mask)):
            return replace(entry, mask=mask_match)
        volume_match = self._find_prediction(image.parent)
        if volume_match and not is_single_image(volume_match):
            bscan_index = self._list_bscan_files(image.parent).index(image)
            return replace(entry, image=image.parent, mask=volume_match, bscan=bscan_index, is_single_bscan=False)
        return replace(entry, mask=None)

    def _find_prediction(self, path: Path) -> Path | None:
        """Return the prediction whose relative path matches the most trailing components of `path`."""
        path = path.absolute()
        stem = get_stem(path, Path(path.anchor), self._suffixes)
        candidates = (stem[start:] for start in range(len(stem)))
        return next((self._files_by_stem[key] for key in candidates if key in self._files_by_stem), None)
