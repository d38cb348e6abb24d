"""Files whose header misstates the data size, or whose content would exhaust memory or time."""

import gzip
import io
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
import SimpleITK
import tifffile

from octseg import OctsegError
from tests.plugins.readers import builders
from tests.plugins.readers.dispatch import read_scan
from tests.plugins.readers.samples import PIXELS, write_sample


def make_valid_content(path):
    read_scan(write_sample(path))
    return path.read_bytes()


def assert_rejected(path, message=""):
    tracemalloc.start()
    try:
        with pytest.raises(OctsegError, match=f"{path.name}.*{message}"):
            read_scan(path)
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("count", "message"), [(2000, "truncated"), (30000, "limit")])
@pytest.mark.parametrize("name", ["a.vol", "a.fds", "a.fda", "a.dcm", "a.nii", "a.nii.gz", "a.nrrd", "a.mha", "a.tif"])
def test_reader_rejects_header_that_declares_too_much_data(tmp_path, name, count, message):
    content = make_valid_content(path := tmp_path / name)
    valid_field, oversized_field = {
        "a.vol": (struct.pack("<3I", 20, 5, 12), struct.pack("<3I", 512, count, 496)),
        "a.fds": (struct.pack("<4I", 20, 12, 16, 5), struct.pack("<4I", 512, 496, 16, count)),
        "a.fda": (struct.pack("<3I", 20, 12, 5), struct.pack("<3I", 512, 496, count)),
        "a.dcm": (b"IS\2\x005 ", b"IS\6\0%-6d" % count),
        "a.nrrd": (b"20 12 5", b"%d 496 %d" % (count, count // 4)),
        "a.mha": (b"20 12 5", b"%d 496 %d" % (count, count // 4)),
        "a.tif": (b"images=5\nchannels=5", b"images=%-12d" % count),
    }.get(name, (struct.pack("<3H", 20, 12, 5), struct.pack("<3H", count, 496, count // 4)))
    decompress, compress = (gzip.decompress, gzip.compress) if name.endswith(".gz") else (bytes, bytes)
    assert valid_field in decompress(content)
    path.write_bytes(compress(decompress(content).replace(valid_field, oversized_field, 1)))
    assert_rejected(path, message)


def test_reader_rejects_stream_larger_than_declared(tmp_path):
    compressor = zlib.compressobj(1, wbits=31)
    oversized_stream = b"".join(compressor.compress(bytes(2**20)) for _ in range(64)) + compressor.flush()
    forged_stream = oversized_stream[:-4] + struct.pack("<I", PIXELS.size)
    for name, terminator in (("a.nrrd", b"\n\n"), ("a.mha", b"LOCAL\n")):
        header = make_valid_content(tmp_path / name).partition(terminator)[0] + terminator
        for data in (oversized_stream, forged_stream):
            (tmp_path / name).write_bytes(header + data)
            assert_rejected(tmp_path / name, "truncated")


def test_highly_compressed_data_is_size_checked_before_allocation(tmp_path, monkeypatch):
    monkeypatch.setattr("octseg.plugins.readers._pixel_data.SAFE_BYTES", 1000)
    labels = np.zeros((20, 100, 200), "u1")
    np.savez_compressed(tmp_path / "a.npz", labels)
    tifffile.imwrite(tmp_path / "a.tif", labels, compression="zlib")
    builders.write_duke(tmp_path / "a.mat", labels, np.zeros((3, 20, 200)))
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(labels), str(tmp_path / "a.mha"), True)
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read_scan(path).pixels, labels)
    path = tmp_path / "a.mha"
    path.write_bytes(path.read_bytes().replace(b"200 100 20", b"2000 2000 100"))
    assert_rejected(path, "truncated")


def test_npz_rejects_declared_size_above_limit(tmp_path):
    np.save(content := io.BytesIO(), PIXELS)
    with zipfile.ZipFile(path := tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.npy", content.getvalue())
        archive.infolist()[0].file_size = 2**31 - 2
    assert_rejected(path, "limit")


def test_e2e_rejects_directory_cycle(tmp_path):
    content = make_valid_content(path := tmp_path / "a.e2e")
    path.write_bytes(content[:124] + struct.pack("<3I", 0, 88, 88) + content[136:])
    assert_rejected(path, "truncated")


def test_xml_rejects_entity_declarations(tmp_path):
    content = make_valid_content(path := tmp_path / "a.xml")
    path.write_bytes(b'<!DOCTYPE HEDX [<!ENTITY a "aaaa">]>' + content)
    assert_rejected(path, "damaged")
