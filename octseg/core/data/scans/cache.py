"""Cache of decoded uint8 B-scans at the network's input size: in memory, or memory-mapped for a large dataset."""

import logging
import os
import time
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from pydantic import TypeAdapter

from octseg.core.data.scans.pixels import Uint8Array, hash_pixels, resize_scan, to_uint8
from octseg.core.data.scans.readers import ReaderRegistry
from octseg.core.data.scans.scan import Acquisition
from octseg.core.runtime.progress import Progress, ProgressCallback
from octseg.core.runtime.storage import compute_fingerprint, get_cache_directory, write_atomically
from octseg.core.runtime.threads import BUFFER_SIZE, WORKER_COUNT
from octseg.errors import OctsegError

log = logging.getLogger("octseg")
MEMORY_BYTES = 2**26
BSCANS_PER_CHUNK = 2048
BYTES_PER_BSCAN = 2**18
"""The approximate size of a B-scan in a volume file, used to estimate the B-scan count before decoding."""
MAX_IDLE_DAYS = 30
CACHE_VERSION = 2
"""Part of every cache key. Increment it when the same scan would produce different bytes."""


@dataclass(frozen=True)
class FileMetadata:
    shapes: list[tuple[int, int, int]]
    """The shape of each scan in the file."""
    acquisitions: list[Acquisition]
    digests: list[str]
    """The hash of each B-scan at its native size."""


type ChunkMetadata = list[FileMetadata | None]
"""The metadata of each file in a chunk, with None for an unreadable file."""
CHUNK_METADATA_ADAPTER = TypeAdapter[ChunkMetadata](ChunkMetadata)


class ScanCache:
    """The B-scans of the readable `paths`, resized to `size` and indexed consecutively. `files` has their metadata.

    On disk, each chunk of images is one immutable file. Its name hashes the paths, sizes and timestamps of its images,
    so a modified image is a cache miss. It is written atomically, so a killed build leaves no corrupt chunk.
    """

    def __init__(
        self, paths: Sequence[Path], size: tuple[int, int], readers: ReaderRegistry, progress: ProgressCallback
    ) -> None:
        self.size, self._readers, self._progress = size, readers, progress
        self._processed_count = 0
        self.files: dict[Path, FileMetadata] = {}
        self.failures: list[str] = []
        self._chunks: list[NDArray[Any]] = []
        self._file_stats = {
            path: [file.stat() for file in readers.list_constituent_files(path) if file.exists()] for path in paths
        }
        self._estimated_bscan_counts = {path: _estimate_bscan_count(stats) for path, stats in self._file_stats.items()}
        if (estimated_bytes := sum(self._estimated_bscan_counts.values()) * size[0] * size[1]) <= MEMORY_BYTES:
            metadata: ChunkMetadata = []
            pixels = np.concatenate([np.empty((0, *size), np.uint8), *self._decode_files(paths, metadata)])
            self._add_chunk(paths, pixels, metadata)
        else:
            self._open_disk_cache(paths, estimated_bytes)
        self.digests = [digest for file in self.files.values() for digest in file.digests]
        self._chunk_offsets = np.cumsum([0, *map(len, self._chunks)])

    @cached_property
    def identity_keys(self) -> list[str]:
        """The `digests`, but with a unique key for each blank B-scan: volumes often end with such non-duplicates."""
        blank_digests = {
            _hash_blank_bscan(shape[1:]) for file in self.files.values() for shape in file.shapes if shape[0] > 1
        }
        return [str(index) if digest in blank_digests else digest for index, digest in enumerate(self.digests)]

    def get_bscans(self, indices: Sequence[int]) -> Uint8Array:
        chunk_indices = np.searchsorted(self._chunk_offsets, indices, "right") - 1
        return np.stack(
            [
                self._chunks[chunk_index][index - self._chunk_offsets[chunk_index]]
                for chunk_index, index in zip(chunk_indices, indices, strict=True)
            ]
        )

    def _add_chunk(self, paths: Sequence[Path], pixels: NDArray[Any], metadata: ChunkMetadata) -> None:
        self._chunks.append(pixels)
        self.files |= {path: file for path, file in zip(paths, metadata, strict=True) if file}
        self._processed_count += len(paths)

    def _decode_files(self, paths: Sequence[Path], metadata: ChunkMetadata) -> Iterator[Uint8Array]:
        """Yield the B-scans of each readable file in `paths`, and append one item per path to `metadata`."""
        with ThreadPoolExecutor(WORKER_COUNT) as executor:
            results = executor.map(self._decode_file, paths, buffersize=BUFFER_SIZE)
            for processed_count, result in enumerate(results, self._processed_count + 1):
                if self._progress:
                    self._progress(Progress("Reading scans", processed_count, len(self._file_stats)))
                if isinstance(result, str):
                    self.failures.append(result)
                    metadata.append(None)
                else:
                    file_metadata, pixels = result
                    metadata.append(file_metadata)
                    yield pixels

    def _decode_file(self, path: Path) -> tuple[FileMetadata, Uint8Array] | str:
        """Return the metadata and the resized B-scans of `path`, or the error message if it is unreadable."""
        try:
            scans = self._readers.read_scans(path)
        except OctsegError as error:
            return str(error)
        digests, resized = [], []
        for scan in scans:
            for bscan in map(to_uint8, scan.pixels):
                digests.append(hash_pixels(bscan))
                resized.append(resize_scan(bscan, self.size))
        metadata = FileMetadata([scan.pixels.shape for scan in scans], [scan.acquisition for scan in scans], digests)
        return metadata, np.stack(resized)

    def _open_disk_cache(self, paths: Sequence[Path], estimated_bytes: int) -> None:
        directory = get_cache_directory("scans")
        log.info("Scans are cached in %s (about %.1f GB).", directory, estimated_bytes / 1e9)
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with FileLock(directory / ".lock"):  # other runs and ranks block here, and then reuse the chunks
                for chunk_paths in self._split_into_chunks(paths):
                    self._open_chunk(directory, chunk_paths)
                _prune_cache(directory)
        except OSError as error:
            raise OctsegError(
                f"Cannot cache the scans in {directory} (set OCTSEG_CACHE to use another directory): {error}"
            ) from error

    def _open_chunk(self, directory: Path, paths: Sequence[Path]) -> None:
        stats = [
            (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
            for path in paths
            for stat in self._file_stats[path]
        ]
        absolute_paths = [os.path.abspath(path) for path in paths]  # noqa: PTH100 (resolve is slow)
        chunk_key = compute_fingerprint(CACHE_VERSION, self.size, self._readers.cache_key, absolute_paths)
        chunk_file = directory / f"{chunk_key}-{compute_fingerprint(stats)}.scans"
        metadata = _read_chunk_metadata(chunk_file)
        if metadata is None or None in metadata:  # retry unreadable files, so that their errors are reported again
            for stale_file in directory.glob(f"{chunk_key}-*"):
                _remove_file(stale_file)
            metadata = self._write_chunk(chunk_file, paths)
        chunk_file.touch()
        shape = sum(len(file.digests) for file in metadata if file), *self.size
        pixels = np.memmap(chunk_file, np.uint8, "r", shape=shape) if shape[0] else np.empty(shape, np.uint8)
        self._add_chunk(paths, pixels, metadata)

    def _write_chunk(self, chunk_file: Path, paths: Sequence[Path]) -> ChunkMetadata:
        metadata: ChunkMetadata = []
        with write_atomically(chunk_file) as partial_path, partial_path.open("wb") as stream:
            stream.writelines(pixels.tobytes() for pixels in self._decode_files(paths, metadata))
            footer = CHUNK_METADATA_ADAPTER.dump_json(metadata)
            stream.write(footer + len(footer).to_bytes(8))
        return metadata

    def _split_into_chunks(self, paths: Sequence[Path]) -> Iterator[Sequence[Path]]:
        """Split `paths` at boundaries derived from their checksums, so adding or removing a scan changes one chunk."""
        start = 0
        for stop, path in enumerate(paths, 1):
            is_boundary = zlib.crc32(os.fsencode(path)) % BSCANS_PER_CHUNK < self._estimated_bscan_counts[path]
            if is_boundary or stop - start == 4 * BSCANS_PER_CHUNK or stop == len(paths):
                yield paths[start:stop]
                start = stop


@cache
def _hash_blank_bscan(shape: tuple[int, ...]) -> str:
    return hash_pixels(np.zeros(shape, np.uint8))


def _estimate_bscan_count(stats: Sequence[os.stat_result]) -> int:
    return max(1, len(stats), sum(stat.st_size for stat in stats) // BYTES_PER_BSCAN)


def _read_chunk_metadata(chunk_file: Path) -> ChunkMetadata | None:
    """Read only the footer of `chunk_file`, whose layout is: pixels, JSON metadata, 8-byte length of the metadata."""
    with suppress(OSError, ValueError, OverflowError), chunk_file.open("rb") as stream:
        stream.seek(-8, os.SEEK_END)
        stream.seek(-8 - int.from_bytes(stream.read()), os.SEEK_END)
        return CHUNK_METADATA_ADAPTER.validate_json(stream.read()[:-8])
    return None


def _prune_cache(directory: Path) -> None:
    """Remove the partial files of killed builds, and the chunks that no run has opened for `MAX_IDLE_DAYS`."""
    for path in directory.glob(".*.partial"):
        _remove_file(path)
    for path in directory.glob("*.scans"):
        if time.time() - path.stat().st_mtime > MAX_IDLE_DAYS * 86400:
            _remove_file(path)


def _remove_file(path: Path) -> None:
    with suppress(PermissionError):  # Windows cannot delete a file that another run has memory-mapped
        path.unlink()
