import subprocess
import sys

import numpy as np
import pytest
from matplotlib import colormaps
from PIL import Image

from octseg.core.measurement.maps import HEADER_HEIGHT, LEFT_MARGIN, MAP_SIZE, TOP_MARGIN
from tests.core.measurement.builders import measure_rows, write_mask_image, write_prediction


@pytest.mark.parametrize(("direction", "expected_top"), [("superior-first", 0), ("inferior-first", MAP_SIZE // 4)])
def test_maps_preserve_aspect_ratio_and_show_superior_up(tmp_path, direction, expected_top):
    labels = np.zeros((80, 8, 320), np.uint8)
    labels[:40, 2:5, :20] = 1
    measure_rows(write_prediction(tmp_path / "$^{.nii.gz", labels, ["../$\\x$ 液"], direction=direction), tmp_path)
    pixels = np.asarray(Image.open(tmp_path / "maps/$^{.png"))
    panel = pixels[HEADER_HEIGHT + TOP_MARGIN :, LEFT_MARGIN : LEFT_MARGIN + MAP_SIZE]
    rows, columns = (panel == colormaps["viridis"](1.0, bytes=True)[:3]).all(-1).nonzero()
    expected = [expected_top, MAP_SIZE / 4, MAP_SIZE / 16]
    assert [rows.min(), np.ptp(rows) + 1, columns.max() + 1] == pytest.approx(expected, abs=1.5)
    assert sorted(path.name for path in (tmp_path / "maps").iterdir()) == ["$^{.csv", "$^{.png"]


def test_measure_does_not_import_torch(tmp_path):
    code = "import sys, octseg; assert octseg.measure(*sys.argv[1:]).rows and 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, write_mask_image(tmp_path / "a.png", np.eye(9)), tmp_path], check=True)
