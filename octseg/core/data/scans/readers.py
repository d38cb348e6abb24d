"""The base class of the `octseg.readers` plugins, and the registry that selects a reader for each file."""

import logging
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import ClassVar

import numpy as np

from octseg.core.data.file_names import is_mask_name
from octseg.core.data.scans.images import find_files
from octseg.core.data.scans.limits import check_shape
from octseg.core.data.scans.pixels import to_uint8
from octseg.core.data.scans.scan import Scan
from octseg.errors import OctsegError
from octseg.registry import discovery

log = logging.getLogger("octseg")


class Reader:
    """Base class of the plugins in `octseg.readers`."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    """The lowercase suffixes of the supported files, including the dot."""
    version: ClassVar[int] = 1
    """Increment it when a file would decode to different pixels, to invalidate the cached scans."""

    def __init_subclass__(cls) -> None:
        if isinstance(cls.suffixes, str):  # each character would be treated as a suffix
            raise TypeError(f"{cls.__name__}.suffixes must be a tuple: ('{cls.suffixes}',)")

    def read(self, path: Path) -> Scan:
        """Read the scan at `path`, or raise an `OctsegError` that names `path`."""
        raise NotImplementedError

    def read_all(self, path: Path) -> Sequence[Scan]:
        """Read every scan in `path`. Override it only for a format that can contain multiple scans."""
        return [self.read(path)]

    def takes(self, path: Path) -> bool:
        """Return False if `path` has a supported suffix but is clearly another format. File discovery skips it."""
        return True

    def companions(self, path: Path) -> Sequence[Path]:
        """Return the files that belong to `path`, such as the images of an XML export. They are not separate scans."""
        return ()

    def patient(self, path: Path) -> str | None:
        """Return the header's patient id. It only keeps a patient's scans in one split and is never shown or stored."""
        return None

    def place(self, path: Path) -> float | None:
        """Return a sort key from the header of a single-B-scan file, which orders the files of its directory."""
        return None


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


class ReaderRegistry:
    """All installed readers, by file suffix."""

    def __init__(self) -> None:
        self.by_suffix: dict[str, Reader] = {}
        for name in discovery.list_names("readers"):
            try:
                reader = discovery.load_component("readers", name, Reader)()
            except OctsegError as error:
                _warn_once(str(error))
            else:
                self.by_suffix = dict.fromkeys(map(str.lower, reader.suffixes), reader) | self.by_suffix

    @property
    def cache_key(self) -> list[str]:
        """A key that changes whenever the same file might decode differently."""
        return [
            f"{suffix} {type(reader).__module__}.{type(reader).__name__} {reader.version}"
            for suffix, reader in self.by_suffix.items()
        ]

    def read_scans(self, path: Path) -> Sequence[Scan]:
        """Read the scans of a file, or read a directory of B-scans as one volume."""
        if path.is_dir():
            return [self._read_bscan_directory(path)]
        if not (reader := self.get_reader(path)):
            raise OctsegError(f"No reader supports {path}. Supported suffixes: {', '.join(self.by_suffix)}.")
        scans = reader.read_all(path)
        if not (isinstance(scans, Sequence) and scans and all(isinstance(scan, Scan) for scan in scans)):
            raise OctsegError(
                f"{type(reader).__name__} must return a Scan from `read`, or a list of them from `read_all`, "
                f"for {path}."
            )
        return scans

    def find_scans(self, directory: Path) -> list[Path]:
        return self.filter_scan_files(find_files(directory, self.by_suffix))

    def filter_scan_files(self, paths: Iterable[Path]) -> list[Path]:
        """Return the `paths` that a reader accepts, excluding the companions of other files."""
        accepted = {path: reader for path in paths if (reader := self.get_reader(path)) and reader.takes(path)}
        companions = {companion for path, reader in accepted.items() for companion in reader.companions(path)}
        return [path for path in accepted if path not in companions]

    def list_constituent_files(self, path: Path) -> list[Path]:
        """Return every file that `read_scans(path)` opens."""
        if path.is_dir():
            return [file for bscan in self.list_bscan_files(path) for file in self.list_constituent_files(bscan)]
        reader = self.get_reader(path)
        return [path, *(companion for companion in (reader.companions(path) if reader else ()) if companion.is_file())]

    def read_patient_id(self, path: Path) -> str | None:
        path = next(iter(self.list_bscan_files(path)), path) if path.is_dir() else path
        reader = self.get_reader(path)
        return reader.patient(path) if reader else None

    def list_bscan_files(self, directory: Path) -> list[Path]:
        """Return the B-scan files in `directory`, excluding masks, sorted by `Reader.place` or in natural order."""
        files = [path for path in self.find_scans(directory) if path.parent == directory]
        files = [path for path in files if not is_mask_name(path.stem)] or files
        files_by_sort_key = {}
        for path in files:
            reader = self.get_reader(path)
            sort_key = reader.place(path) if reader else None
            if sort_key is None or sort_key in files_by_sort_key:
                return files
            files_by_sort_key[sort_key] = path
        return [files_by_sort_key[sort_key] for sort_key in sorted(files_by_sort_key)]

    def get_reader(self, path: Path) -> Reader | None:
        return self.by_suffix.get(match_suffix(path, self.by_suffix))

    def _read_bscan_directory(self, directory: Path) -> Scan:
        if not (files := self.list_bscan_files(directory)):
            raise OctsegError(f"{directory} contains no B-scans.")
        scans = self.read_scans(files[0])
        first_scan = scans[0]
        if len(files) == len(scans) == 1:  # for example, the directory of an XML export
            return first_scan
        check_shape(directory, shape := (len(files), first_scan.pixels.shape[1], first_scan.pixels.shape[2]))
        pixels = np.empty(shape, np.uint8)
        for index, file in enumerate(files):
            bscans = [bscan for scan in (self.read_scans(file) if index else scans) for bscan in scan.pixels]
            if len(bscans) > 1 or bscans[0].shape != pixels.shape[1:]:
                raise OctsegError(
                    f"{directory} is not a volume: {file.name} is not one B-scan of the size of {files[0].name}."
                )
            pixels[index] = to_uint8(bscans[0])
        acquisition = first_scan.acquisition
        pattern = acquisition.pattern if acquisition.pattern in ("circle", "radial") else None
        spacing = None, *acquisition.spacing[1:]
        return Scan(pixels, replace(acquisition, spacing=spacing, pattern=pattern, direction=None))


def match_suffix(path: Path, suffixes: Collection[str]) -> str:
    """Return the longest of `suffixes` that the name of `path` ends with, or an empty string."""
    name = path.name.lower()
    return max((suffix for suffix in suffixes if name.endswith(suffix)), key=len, default="")
