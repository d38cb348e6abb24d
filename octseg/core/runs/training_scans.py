"""Look up scans in a run's `split.csv`, so that a scan used in training is never treated as new data."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from octseg.core.data.entries import Entry
from octseg.core.runs.directory import RunDirectory
from octseg.errors import OctsegError

type SplitRow = Mapping[str, str]


@dataclass(frozen=True)
class TrainingScanIndex:
    """The rows of a run's `split.csv`, indexed by pixel hash and by absolute path."""

    by_hash: Mapping[str, SplitRow] = field(default_factory=dict)
    by_path: Mapping[str, SplitRow] = field(default_factory=dict)

    def find_row(self, entry: Entry, pixel_hash: str) -> SplitRow:
        """Return the row that matches `pixel_hash`, else the one that matches the path of `entry`, else an empty row.

        The path identifies a scan whose pixels changed because it was exported again or its reader was improved.
        """
        path = _to_absolute_path(entry.image)
        return self.by_hash.get(pixel_hash) or self.by_path.get(f"{path}#{entry.bscan}") or self.by_path.get(path, {})

    @property
    def has_validation(self) -> bool:
        return any(row["split"] == "val" for row in self.by_hash.values())


def read_training_scan_index(run_path: Path) -> TrainingScanIndex:
    """Return the index for a run directory or model file. It is empty for a model file outside a run directory."""
    run_directory = RunDirectory(run_path if run_path.is_dir() else run_path.parent)
    if not run_directory.contains_run:
        return TrainingScanIndex()
    rows, by_path = run_directory.read_split(), {}
    with suppress(OctsegError):  # lookup by hash still works if config.toml is damaged
        if data_path := run_directory.read_settings().get("data"):
            data_root = Path(data_path) if Path(data_path).is_dir() else Path(data_path).parent
            by_path = {_to_absolute_path(data_root / row["image"]): row for row in rows}
    return TrainingScanIndex({row["image_hash"][1:]: row for row in rows}, by_path)


def _to_absolute_path(path: Path) -> str:
    return os.path.abspath(path)  # noqa: PTH100 (resolve is slow)
