import numpy as np
import pytest
from numpy.testing import assert_array_equal
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi

from octseg.errors import OctsegError
from tests.core.data.labels.formats.samples import (
    get_corners,
    get_shared_sample,
    make_painted_mask,
    make_roi,
    make_roi_set,
    read_sample,
    write_file,
)

LARGE_SHAPE = (1, 200, 200)


@pytest.mark.parametrize(("name", "vertex_count"), [("polygon", 11), ("freehand", 230)])
def test_real_polygons_preserve_area_and_position(name, vertex_count):
    path = get_shared_sample(f"imagej/{name}.roi")
    x, y = ImagejRoi.fromfile(path).coordinates().T
    annotation = read_sample(path, LARGE_SHAPE)
    assert (annotation.names, len(x)) == ((name,), vertex_count)
    rows, columns = np.nonzero(annotation.bscans[0])
    assert len(rows) == pytest.approx(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2, rel=0.01)
    assert [columns.min(), rows.min()] == pytest.approx([x.min(), y.min()], abs=1)


def test_real_composite_roi_preserves_hole():
    annotation = read_sample(get_shared_sample("imagej/composite-brush-donut.roi"))
    assert annotation.names == ("roi",)
    assert_array_equal(annotation.bscans[0], make_painted_mask((1, 5, 5, 11, 6), (1, 4, 6, 12, 8), (0, 6, 6, 10, 7)))


@pytest.mark.parametrize(("name", "vertex_count"), [("polyline", 8), ("freeline", 168)])
def test_real_single_line_is_rejected(name, vertex_count):
    path = get_shared_sample(f"imagej/{name}.roi")
    assert len(ImagejRoi.fromfile(path).coordinates()) == vertex_count
    with pytest.raises(OctsegError, match="layer requires two boundaries"):
        read_sample(path, LARGE_SHAPE)


def test_roi_set_resolves_positions_names_and_overlaps(tmp_path):
    rois = [
        make_roi("IRF-1", get_corners(4, 4, 6, 6), ROI_TYPE.TRACED, position=2),
        ImagejRoi(roitype=ROI_TYPE.RECT, name="0002-0006-0007", left=2, top=3, right=12, bottom=9),
        make_roi("IRF-2", get_corners(0, 0, 3, 1), c_position=1, z_position=4, t_position=1),
        make_roi("fovea", [[3, 3]], ROI_TYPE.POINT, position=1),
    ]
    annotation = read_sample(make_roi_set(tmp_path / "a.zip", *rois), (5, 20, 30))
    assert (annotation.names, list(annotation.bscans)) == (("IRF", "roi"), [1, 3])
    assert_array_equal(annotation.bscans[1], make_painted_mask((2, 2, 3, 12, 9), (1, 4, 4, 6, 6)))
    assert_array_equal(annotation.bscans[3], make_painted_mask((1, 0, 0, 3, 1)))


def test_ovals_and_splines_are_rasterized_as_curves(tmp_path):
    rows, columns = np.mgrid[:20, :30] + 0.5
    oval = ImagejRoi(roitype=ROI_TYPE.OVAL, left=4, top=2, right=24, bottom=12)
    labels = read_sample(write_file(tmp_path / "a.roi", oval.tobytes())).bscans[0]
    assert_array_equal(labels, np.hypot((columns - 14) / 10, (rows - 7) / 5) < 1)
    spline = make_roi("a", [[20, 100], [100, 20], [180, 100], [100, 180]], options=ROI_OPTIONS.SPLINE_FIT)
    labels = read_sample(write_file(tmp_path / "b.roi", spline.tobytes()), LARGE_SHAPE).bscans[0]
    assert labels.sum() == pytest.approx(np.pi * 80**2, rel=0.04)


def test_unnamed_lines_are_numbered_by_depth(tmp_path):
    lines = [make_roi(f"0001-00{y:02}-0015", [[2, y], [9, y], [24, y]], ROI_TYPE.POLYLINE) for y in (12, 4)]
    lesion = make_roi("IRF", get_corners(4, 4, 6, 6), position=2)
    annotation = read_sample(make_roi_set(tmp_path / "a.zip", *lines, lesion), (3, 20, 30))
    assert annotation.names == ("line 1-line 2", "IRF")
    assert_array_equal(
        annotation.bscans[0], make_painted_mask((255, 0, 0, 2, 20), (255, 25, 0, 30, 20), (1, 2, 4, 25, 12))
    )
    assert_array_equal(annotation.bscans[1], make_painted_mask((255, 0, 0, 30, 20), (2, 4, 4, 6, 6)))


@pytest.mark.parametrize(("position", "message"), [(0, "no stack position"), (4, "slice 4, but its scan has 3")])
def test_roi_with_invalid_stack_position_is_rejected(tmp_path, position, message):
    roi = make_roi("a", get_corners(0, 0, 3, 3), position=position)
    with pytest.raises(OctsegError, match=message):
        read_sample(make_roi_set(tmp_path / "a.zip", roi), (3, 20, 30))
