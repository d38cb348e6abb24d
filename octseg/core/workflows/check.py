"""`check`: read a dataset as training would, and report its statistics and problems."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from octseg.core.data.dataset import find_labeled_training_indices, infer_layer_order, warn_about_absent_classes
from octseg.core.data.entries import Entry
from octseg.core.data.index.dataset_index import DatasetIndex, build_dataset_index
from octseg.core.data.summary import Findings, find_duplicates, summarize_classes, summarize_scans, summarize_splits
from octseg.core.plotting.contact_sheet import draw_contact_sheet
from octseg.core.runtime.progress import ProgressCallback
from octseg.core.runtime.storage import PathLike
from octseg.errors import OctsegError

log = logging.getLogger("octseg")


def check(
    data: PathLike, *, sheet: PathLike | None = None, seed: int = 0, progress: ProgressCallback = None
) -> Findings:
    """Validate the directory or manifest `data`, reading all of it as `train` would with the same `seed`.

    If `sheet` is given, write a contact sheet to that PNG file.
    """
    with _capture_log_messages() as messages:
        dataset_index = build_dataset_index(Path(data).expanduser(), None, progress)
        entries = dataset_index.assign_splits(None, seed)
        if not dataset_index.problems:
            with dataset_index.problems.collect_errors():
                labeled_indices = find_labeled_training_indices(dataset_index, entries)
                infer_layer_order(dataset_index, [entries[index] for index in labeled_indices])
            warn_about_absent_classes(dataset_index, entries)
        duplicates = find_duplicates(dataset_index)
        sheet_path = (
            _write_contact_sheet(dataset_index, entries, Path(sheet).expanduser()) if sheet and entries else None
        )
    return Findings(
        labeled=len(dataset_index.masks),
        unlabeled=sum(entry.split == "train" and not entry.mask for entry in entries),
        splits=summarize_splits(dataset_index, entries),
        classes=summarize_classes(dataset_index, entries),
        ignore=dataset_index.file_index.dataset_description.ignore,
        layers=dataset_index.layer_names,
        scans=summarize_scans(dataset_index),
        duplicates=duplicates,
        notes=messages,
        problems=dataset_index.problems.unique_messages,
        sheet=sheet_path,
    )


def _write_contact_sheet(dataset_index: DatasetIndex, entries: Sequence[Entry], path: Path) -> str | None:
    """Return the written path, or None on failure. A failure is logged as a warning, because it is not a data error."""
    try:
        return str(draw_contact_sheet(dataset_index, entries, path))
    except OctsegError as error:
        log.warning("%s", error)
        return None


@contextmanager
def _capture_log_messages() -> Iterator[list[str]]:
    """Collect the logger's messages of level INFO and above in the yielded list, instead of emitting them."""
    messages: list[str] = []
    previous_level = log.level

    def capture_record(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    log.addFilter(capture_record)
    log.setLevel(logging.INFO)
    try:
        yield messages
    finally:
        log.removeFilter(capture_record)
        log.setLevel(previous_level)
