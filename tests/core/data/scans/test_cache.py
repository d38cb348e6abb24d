import os
import subprocess
import sys

import numpy as np
import pytest

from octseg.core.data.scans import cache
from octseg.core.data.scans.pixels import hash_pixels, resize_scan
from octseg.core.data.scans.readers import ReaderRegistry
from octseg.plugins.readers.image import ImageReader
from octseg.testing.runs import train_tiny_model
from tests.helpers import make_noise_image, read_bscan, save_image

SIZE = (32, 32)


class CountingReaderRegistry(ReaderRegistry):
    read_count = 0

    def read_scans(self, path):
        self.read_count += 1
        return super().read_scans(path)


@pytest.fixture
def scan_paths(tmp_path, monkeypatch):
    """The paths of 40 scans. Also forces the on-disk cache, with small chunks."""
    monkeypatch.setenv("OCTSEG_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "MEMORY_BYTES", 0)
    monkeypatch.setattr(cache, "BSCANS_PER_CHUNK", 2)
    return [save_image(tmp_path / f"{index}.bmp", make_noise_image(index)) for index in range(40)]


def count_cache_misses(paths):
    """Open the cache, assert that its contents match `paths`, and return the number of scans that were decoded."""
    readers = CountingReaderRegistry()
    scans, expected = cache.ScanCache(paths, SIZE, readers, None), [read_bscan(path) for path in paths]
    order = np.random.default_rng(0).permutation(len(paths))
    np.testing.assert_array_equal(scans.get_bscans(order), [resize_scan(expected[index], SIZE) for index in order])
    assert scans.digests == [hash_pixels(scan) for scan in expected]
    assert {metadata.shapes[0] for metadata in scans.files.values()} == {(1, 40, 48)}
    return readers.read_count


def test_cache_rebuilds_only_modified_chunks(scan_paths, tmp_path):
    assert (count_cache_misses(scan_paths), count_cache_misses(scan_paths)) == (40, 0)
    chunk_count, original_stat = len(list(tmp_path.glob("cache/scans/*.scans"))), scan_paths[7].stat()
    save_image(scan_paths[7], make_noise_image(99))
    # Some copy tools preserve the modification time, and the file size is unchanged too.
    os.utime(scan_paths[7], ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert 1 <= count_cache_misses(scan_paths) <= 8
    assert len(list(tmp_path.glob("cache/scans/*.scans"))) == chunk_count
    assert count_cache_misses(scan_paths[1:]) < 30


def test_cache_rebuilds_truncated_chunk(scan_paths, tmp_path):
    count_cache_misses(scan_paths)
    next(tmp_path.glob("cache/scans/*.scans")).write_bytes(b"x")
    assert 1 <= count_cache_misses(scan_paths) <= 8


def test_killed_build_preserves_only_complete_chunks(scan_paths, tmp_path):
    script = """if True:
        import os, pathlib, sys
        from octseg.core.data.scans import cache
        from octseg.core.data.scans import readers
        cache.MEMORY_BYTES, cache.BSCANS_PER_CHUNK = 0, 2
        paths = [*map(pathlib.Path, sys.argv[1:])]
        cache.ScanCache(paths, (32, 32), readers.ReaderRegistry(), lambda progress: progress.done == 25 and os._exit(9))
    """
    assert subprocess.run([sys.executable, "-c", script, *scan_paths]).returncode == 9
    assert 16 <= count_cache_misses(scan_paths) <= 24
    assert list(tmp_path.glob("cache/scans/.*.partial")) == []


def test_disk_and_memory_caches_train_identical_models(phantom_manifest, tmp_path, request):
    in_memory = train_tiny_model(phantom_manifest, tmp_path / "a")
    request.getfixturevalue("scan_paths")
    on_disk = train_tiny_model(phantom_manifest, tmp_path / "b")
    assert list(tmp_path.glob("cache/scans/*.scans"))
    assert (in_memory.path / "model.safetensors").read_bytes() == (on_disk.path / "model.safetensors").read_bytes()


def test_reader_version_change_invalidates_cache(scan_paths, monkeypatch):
    count_cache_misses(scan_paths)
    monkeypatch.setattr(ImageReader, "version", 2)
    assert count_cache_misses(scan_paths) == 40
