from benchmarks import reading
from octseg.core.data.scans.readers import ReaderRegistry


def test_cases_write_files_that_both_readers_accept(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "SHAPE", (8, 24, 32))
    for name, (write_file, read_with_library) in reading.build_cases().items():
        write_file(tmp_path / name)
        assert read_with_library(tmp_path / name) is not None
        assert ReaderRegistry().read_scans(tmp_path / name)[0].pixels.size >= 24 * 32
