import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from octseg import OctsegError
from octseg.core.data.scans.images import find_files
from tests.helpers import make_noise_image, read_bscan, save_image


def test_all_image_formats_decode_to_same_pixels(tmp_path):
    scan = make_noise_image(0) // 2 + 20
    tifffile.imwrite(tmp_path / "double.tif", scan / 255)
    tifffile.imwrite(tmp_path / "big_endian.tif", scan.astype(np.uint16) * 99, byteorder=">")
    tifffile.imwrite(tmp_path / "rgb16.tif", np.stack([scan.astype(np.uint16) * 16] * 3, -1), photometric="rgb")
    save_image(tmp_path / "16.png", scan.astype(np.uint16) * 257)
    save_image(tmp_path / "float.TIFF", scan.astype(np.float32) / 255)
    save_image(tmp_path / "lzw.tif", scan, compression="tiff_lzw")
    save_image(tmp_path / "rgb.bmp", np.stack([scan] * 3, -1))
    save_image(tmp_path / "rgba.png", Image.fromarray(scan).convert("RGBA"))
    expected = (scan - scan.min()) * (255 / np.ptp(scan))
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read_bscan(path), expected, atol=0.51, err_msg=path.name)


def test_corrupt_image_error_names_file_and_cause(tmp_path):
    valid_png = save_image(tmp_path / "valid.png", make_noise_image(0)).read_bytes()
    header = b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 0, 0, 0, 0)
    oversized_png = valid_png[:12] + header + struct.pack(">I", zlib.crc32(header)) + valid_png[33:]
    for name, content, cause in [
        ("partial.png", valid_png[:300], "truncated"),
        ("empty.jpg", b"", "damaged"),
        ("text.tif", b"hello", "TIFF"),
        ("oversized.png", oversized_png, "limit"),
    ]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(OctsegError, match=f"{name}.*{cause}"):
            read_bscan(tmp_path / name)


def test_find_files_sorts_naturally_and_skips_unrelated_files(tmp_path):
    for name in ("10.png", "2.png", "1.png", "._1.png", "Thumbs.db"):
        (tmp_path / name).touch()
    (tmp_path / "loop").symlink_to(tmp_path)
    assert [path.name for path in find_files(tmp_path, [".png"])] == ["1.png", "2.png", "10.png"]
