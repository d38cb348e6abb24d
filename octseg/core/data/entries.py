"""One row of a dataset."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


@dataclass(frozen=True)
class Entry:
    """A scan file or a directory of B-scans in a `FileIndex`, or one B-scan in a `DatasetIndex`."""

    name: str
    """The POSIX path of `image` relative to the dataset. A B-scan of a volume has the suffix `#<bscan>`."""
    image: Path
    mask: Path | None = None
    patient: str | None = None
    split: str | None = None
    bscan: int = 0
    """The zero-based index of the B-scan in `image`."""
    is_single_bscan: bool = False
    """Whether `mask` labels only that B-scan instead of the whole image."""

    def select_bscan(self, bscan_index: int, bscan_count: int) -> Self:
        """Return the entry for `bscan_index` of an image that has `bscan_count` B-scans."""
        return replace(self, name=f"{self.name}#{bscan_index}" if bscan_count > 1 else self.name, bscan=bscan_index)
