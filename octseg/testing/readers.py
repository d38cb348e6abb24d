"""The contract tests for readers."""

import shutil
import stat
import tracemalloc
from collections.abc import Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any, ClassVar, get_args

import numpy as np
import pytest
from numpy.typing import NDArray

from octseg import Eye, OctsegError, Pattern, Reader
from octseg.core.data.scans.limits import filter_plausible_spacing
from octseg.core.data.scans.readers import ReaderRegistry
from octseg.registry import discovery
from octseg.testing.contract import Contract

REJECTION_MEMORY_BYTES = 50_000_000
"""The memory limit for rejecting a small invalid file."""


class ReaderContract(Contract):
    """Subclass this as `Test...`, set `reader` to the entry-point name, and define a `sample` fixture.

    The tests run on copies of the sample. A small sample keeps them fast.
    """

    kind = "readers"
    reader: ClassVar[str]
    private: ClassVar[tuple[str, ...]] = ()
    """Names and IDs in the sample's header. They must not appear in any scan or error message."""
    cuts: ClassVar[tuple[float, ...]] = (0.2, 0.5, 0.8)
    """Fractions of the sample's size at which a truncated copy is invalid."""
    spacing: ClassVar[tuple[float | None, float | None, float | None] | None] = None
    """The sample's expected spacing in mm between B-scans, rows and A-scans. None skips the comparison."""
    rounds: ClassVar[int] = 40
    """The number of randomly corrupted copies to read."""

    @pytest.fixture
    def name(self) -> str:
        return self.reader

    @pytest.fixture
    def sample(self) -> Path:
        """The path of a valid file. Subclasses must override this fixture."""
        pytest.fail("Define a `sample` fixture that returns the path of a valid file.")

    @pytest.fixture
    def pixels(self) -> NDArray[Any] | None:
        """The expected (B-scan, depth, A-scan) pixels of the sample's first scan. Override this to compare them."""
        return None

    @pytest.fixture
    def reader_plugin(self, name: str) -> Reader:
        return discovery.load_component("readers", name, Reader)()

    @pytest.fixture
    def sample_copy(self, reader_plugin: Reader, sample: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
        """A copy of the sample, in a directory that contains only it and its companion files."""
        directory = tmp_path_factory.mktemp("sample")
        for source in (sample, *reader_plugin.companions(sample)):
            destination = directory / source.relative_to(sample.parent)
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, destination)
        return directory / sample.name

    def check_refusal(self, error: OctsegError, file: Path) -> None:
        assert file.name in str(error), "Name the file in the error."
        assert [text for text in self.private if text in str(error)] == [], "The error contains a `private` value."

    def require_refusal(self, plugin: Reader, file: Path, memory: int) -> None:
        _call_discovery_methods(plugin, file)
        tracemalloc.start()
        try:
            with pytest.raises(OctsegError) as error_info:
                plugin.read_all(file)
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        self.check_refusal(error_info.value, file)
        assert peak_bytes < memory, "Compare the header with the file's size, and call check_shape, before allocating."

    def test_reader_is_selected_for_sample(self, reader_plugin: Reader, sample_copy: Path) -> None:
        invalid_suffixes = [
            suffix for suffix in reader_plugin.suffixes if not suffix.startswith(".") or suffix != suffix.lower()
        ]
        assert invalid_suffixes == [], "`suffixes` must be a tuple of lowercase suffixes that start with a dot."
        assert sample_copy.name.lower().endswith(tuple(reader_plugin.suffixes)), (
            "The sample has none of the reader's `suffixes`."
        )
        registry = ReaderRegistry()
        assert type(registry.get_reader(sample_copy)) is type(reader_plugin), (
            "Another installed reader has priority for this suffix."
        )
        assert registry.find_scans(sample_copy.parent) == [sample_copy], (
            "`takes` must accept the sample, and its companion files must not be listed as scans."
        )

    def test_read_all_returns_valid_scans(
        self, reader_plugin: Reader, sample_copy: Path, pixels: NDArray[Any] | None
    ) -> None:
        scans = reader_plugin.read_all(sample_copy)
        assert scans, "`read_all` must return at least one scan, or raise OctsegError."
        for scan in scans:
            shape = scan.pixels.shape
            assert len(shape) == 3 and min(shape) > 0, "`pixels` must be (B-scan, depth, A-scan), even for one B-scan."
            assert scan.pixels.dtype.kind in "uif", "`pixels` must have an integer or float dtype."
            assert all(depths.shape == shape[::2] for depths in scan.boundaries.values()), (
                "Each of `boundaries` must have the shape (B-scan, A-scan)."
            )
            assert all(region.shape == shape for region in scan.regions.values()), (
                "Each of `regions` must have the shape of `pixels`."
            )
            spacing = tuple(scan.acquisition.spacing)
            assert spacing == filter_plausible_spacing(spacing), (
                "Give millimeters or None in `spacing`, as Acquisition.from_header does."
            )
            assert scan.acquisition.eye in (None, *get_args(Eye))
            assert scan.acquisition.pattern in (None, *get_args(Pattern))
            assert [text for text in self.private if text in repr(scan)] == [], "Only `patient` may return an ID."
        if self.spacing is not None:
            assert scans[0].acquisition.spacing == pytest.approx(self.spacing, rel=1e-4)
        if pixels is not None:
            assert scans[0].pixels.shape == pixels.shape
            np.testing.assert_allclose(scans[0].pixels, pixels, rtol=1e-5)

    def test_read_is_deterministic_and_modifies_no_files(self, reader_plugin: Reader, sample_copy: Path) -> None:
        snapshot = _snapshot_directory(sample_copy.parent)
        for path in snapshot:
            path.chmod(stat.S_IREAD)
        _call_discovery_methods(reader_plugin, sample_copy)
        first_read, second_read = ([astuple(scan) for scan in reader_plugin.read_all(sample_copy)] for _ in range(2))
        np.testing.assert_equal(second_read, first_read, "A second reading differs from the first.")
        assert _snapshot_directory(sample_copy.parent) == snapshot, "Reading changed a file, or left one behind."

    def test_read_rejects_invalid_and_missing_files(self, reader_plugin: Reader, sample_copy: Path) -> None:
        reader_plugin.read_all(sample_copy)  # excludes the reader's lazy imports from the memory measurement
        content = sample_copy.read_bytes()
        memory_limit = max(REJECTION_MEMORY_BYTES, 10 * len(content))
        truncated_contents = (content[: int(fraction * len(content))] for fraction in self.cuts)
        for invalid_content in (b"", *truncated_contents, b"This is no scan.\n", np.random.default_rng(0).bytes(1009)):
            sample_copy.write_bytes(invalid_content)
            self.require_refusal(reader_plugin, sample_copy, memory_limit)
        sample_copy.unlink()
        self.require_refusal(reader_plugin, sample_copy, memory_limit)

    def test_corrupted_file_returns_scan_or_raises(self, reader_plugin: Reader, sample_copy: Path) -> None:
        for corrupted_content in _generate_corrupted_copies(sample_copy.read_bytes(), self.rounds):
            sample_copy.write_bytes(corrupted_content)
            _call_discovery_methods(reader_plugin, sample_copy)
            try:
                assert {scan.pixels.ndim for scan in reader_plugin.read_all(sample_copy)} == {3}
            except OctsegError as error:
                self.check_refusal(error, sample_copy)


def _call_discovery_methods(plugin: Reader, file: Path) -> None:
    """Call the methods that run on every file of a directory. They must not raise, whatever `file` contains."""
    plugin.takes(file)
    plugin.companions(file)
    plugin.patient(file)
    plugin.place(file)


def _snapshot_directory(directory: Path) -> dict[Path, tuple[int, bytes]]:
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in directory.rglob("*") if path.is_file()}


def _generate_corrupted_copies(content: bytes, copy_count: int) -> Iterator[bytearray]:
    """Yield copies of `content` overwritten at two offsets, mostly in the header and often with extreme values."""
    rng = np.random.default_rng(0)
    for _ in range(copy_count):
        corrupted = bytearray(content)
        max_offset = min(len(content) - 4, int(rng.choice([128, 512, 10**6])))
        for offset in rng.integers(0, max_offset, 2):
            replacement = [rng.bytes(1), b"9", b"\xff" * 4, bytes(4), b"\xff\xff\xff\x7f"][rng.integers(5)]
            corrupted[offset : offset + len(replacement)] = replacement
        yield corrupted
