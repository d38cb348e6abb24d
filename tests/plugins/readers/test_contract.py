import logging
import os
import warnings

import numpy as np
import pytest

import octseg
from octseg import Acquisition, OctsegError, Reader, Scan
from octseg.testing import ReaderContract
from tests.plugins.readers.builders import PATIENT_ID, PATIENT_NAME
from tests.plugins.readers.samples import EXPECTED_PIXELS, PIXELS, SAMPLES, write_sample


@pytest.mark.parametrize("file_name", SAMPLES)
class TestBuiltIn(ReaderContract):
    private = (PATIENT_ID, PATIENT_NAME)
    cuts = (0.01, 0.2, 0.5, 0.8, 0.95)
    rounds = int(os.environ.get("OCTSEG_FUZZ_ROUNDS", 40))

    @pytest.fixture
    def name(self, file_name):
        return SAMPLES[file_name][0]

    @pytest.fixture
    def sample(self, tmp_path, file_name):
        return write_sample(tmp_path / file_name)

    @pytest.fixture
    def pixels(self, file_name):
        return EXPECTED_PIXELS.get(file_name, PIXELS)

    def check_refusal(self, error, file):
        super().check_refusal(error, file)
        assert error.__cause__ is None or file.suffix in (".png", ".tif", ".xml")
        assert file.exists() or "No such file" in str(error).partition(file.name)[2]

    def test_corrupted_file_returns_scan_or_raises(self, reader_plugin, sample_copy, capfd, caplog):
        """Also require that built-in readers print, log and warn nothing: library messages may quote the header."""
        reader_plugin.read(sample_copy)
        caplog.set_level(logging.INFO)
        with warnings.catch_warnings(record=True, action="always") as caught_warnings:
            super().test_corrupted_file_returns_scan_or_raises(reader_plugin, sample_copy)
        captured = capfd.readouterr()
        assert (captured.out, caplog.text, caught_warnings) == ("", "", [])
        assert not captured.err or sample_copy.name == "compressed.tif"  # libtiff's output cannot be suppressed


class FaultyReader(Reader):
    def __init__(self, read):
        self.read = read


def raise_octseg_error(message):
    raise OctsegError(message)


def read_and_create_file(path):
    path.with_suffix(".index").touch()
    return Scan(PIXELS)


def read_unchecked(path):
    return Scan(np.load(path))


@pytest.mark.parametrize(
    ("read", "error_type", "message"),
    [
        (lambda path: Scan(PIXELS[0]), AssertionError, "even for one B-scan"),
        (lambda path: Scan(PIXELS, Acquisition((120, 3.9, 11.7))), AssertionError, "Give millimeters"),
        (lambda path: Scan(np.random.default_rng().random((1, 2, 3))), AssertionError, "second reading"),
        (read_and_create_file, AssertionError, "left one behind"),
        (read_unchecked, EOFError, "No data"),
        (lambda path: Scan(PIXELS), pytest.fail.Exception, "DID NOT RAISE"),
        (
            lambda path: read_unchecked(path) if path.stat().st_size else raise_octseg_error("The file is empty."),
            AssertionError,
            "Name the file",
        ),
    ],
)
def test_contract_fails_for_faulty_reader(tmp_path, read, error_type, message):
    contract, plugin, file = ReaderContract(), FaultyReader(read), write_sample(tmp_path / "a.npy")
    with pytest.raises(error_type, match=message):
        contract.test_read_all_returns_valid_scans(plugin, file, None)
        contract.test_read_is_deterministic_and_modifies_no_files(plugin, file)
        file.chmod(0o600)
        contract.test_read_rejects_invalid_and_missing_files(plugin, file)


def test_samples_cover_all_built_in_readers():
    built_in_names = {
        component.name for component in octseg.components("readers") if component.distribution == "octseg"
    }
    assert {name for name, _ in SAMPLES.values()} == built_in_names
