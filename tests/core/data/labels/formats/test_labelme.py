import numpy as np
import pytest
from numpy.testing import assert_array_equal

from octseg.errors import OctsegError
from tests.core.data.labels.formats.samples import (
    encode_base64_png,
    get_corners,
    make_labelme,
    make_painted_mask,
    read_sample,
)


def test_shapes_are_rasterized_in_file_order(tmp_path):
    shapes = [
        ("b", "polygon", get_corners(4, 4, 6, 6)),
        ("a", "rectangle", [[12, 9], [5, 3]]),
        ("_background_", "rectangle", [[8, 4], [9, 6]]),
        ("__ignore__", "polygon", get_corners(20, 0, 30, 2)),
        ("b", "mask", [[28, 15], [30, 16]], encode_base64_png([[1, 1, 1], [0, 1, 1]])),
        ("fovea", "point", [[3, 3]]),
    ]
    annotation = read_sample(make_labelme(tmp_path / "a.json", *shapes))
    assert annotation.names == ("a", "b")
    boxes = (2, 4, 4, 6, 6), (1, 5, 3, 12, 9), (0, 8, 4, 9, 6), (255, 20, 0, 30, 2), (2, 28, 15, 30, 16)
    assert_array_equal(annotation.bscans[0], make_painted_mask(*boxes, (2, 29, 16, 30, 17)))


def test_circle_covers_pixel_centers_within_radius(tmp_path):
    rows, columns = np.mgrid[:20, :30] + 0.5
    annotation = read_sample(make_labelme(tmp_path / "a.json", ("a", "circle", [[18, 8], [21, 12]])))
    assert_array_equal(annotation.bscans[0], np.hypot(columns - 18, rows - 8) < 5)


def test_lines_are_sorted_by_depth_and_overwritten_by_regions(tmp_path):
    shapes = [
        ("fluid", "rectangle", [[6, 6], [8, 8]]),
        ("BM", "linestrip", [[25, 12], [9, 12], [2, 12]]),
        ("ILM", "line", [[2, 4], [10, 4]]),
        ("ILM", "line", [[10, 5], [25, 5]]),
    ]
    annotation = read_sample(make_labelme(tmp_path / "a.json", *shapes), layers=["retina"])
    assert (annotation.names, annotation.layers) == (("retina", "fluid"), ("retina",))
    boxes = (255, 0, 0, 2, 20), (255, 25, 0, 30, 20), (1, 2, 4, 10, 12), (1, 10, 5, 25, 12), (2, 6, 6, 8, 8)
    assert_array_equal(annotation.bscans[0], make_painted_mask(*boxes))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([("a", "polygon", get_corners(0, 0, float("nan"), 5))], "not a number"),
        ([("a", "polygon", get_corners(0, 0, 1e12, 5))], "not a number"),
        ([("a", "polygon", get_corners(40, 0, 50, 5))], "outside the scan"),
        ([("a", "point", [[1, 1]])], "only points"),
        ([("a", "line", [[0, 1], [9, 1]])], "requires two boundaries"),
        ([(name, "line", [[0, y], [9, y]]) for name, y in [("a", 1), ("a", 9), ("b", 12)]], "unique name"),
        ([(name, "linestrip", [[0, 1], [29, 1], [0, 9]]) for name in "ab"], "reverses direction"),
        ([(str(index), "polygon", get_corners(0, 0, 5, 5)) for index in range(64)], "64 classes"),
    ],
)
def test_parser_rejects_invalid_shapes(tmp_path, shapes, message):
    with pytest.raises(OctsegError, match=rf"a\.json.*{message}"):
        read_sample(make_labelme(tmp_path / "a.json", *shapes))
