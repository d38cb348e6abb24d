import numpy as np
import pytest
from scipy.spatial import ConvexHull, Delaunay

from octseg.core.data.labels.formats.polygons import fill_polygon, make_rectangle


@pytest.mark.parametrize("seed", range(10))
def test_fill_matches_qhull_for_polygons_extending_beyond_image(seed):
    points = np.random.default_rng(seed).uniform(-8, 48, (7, 2))
    top, left, inside = fill_polygon([points[ConvexHull(points).vertices]], (30, 40))
    actual = np.pad(inside, [(top, 30 - top - len(inside)), (left, 40 - left - inside.shape[1])])
    centers = np.stack(np.meshgrid(np.arange(40), np.arange(30)), axis=-1) + 0.5
    np.testing.assert_array_equal(actual, Delaunay(points).find_simplex(centers) >= 0)


@pytest.mark.parametrize(
    ("ring", "expected_area"),
    [
        (make_rectangle(0, 0, 7, 4, (7, 4)), np.pi * 7),
        (make_rectangle(0, 0, 9, 6, (4, 4)), 54 - 16 + np.pi * 4),
        (make_rectangle(0, 0, 5.3, 2.6), 5.3 * 2.6),
        (np.array([[0, 0], [9, 0], [3, 2], [0, 8.0]]), 21),
    ],
)
def test_fill_preserves_mean_area_of_small_polygons(ring, expected_area):
    offsets = np.random.default_rng(0).uniform(1, 2, (300, 2))
    areas = [fill_polygon([ring + offset], (20, 20)).inside.sum() for offset in offsets]
    assert np.mean(areas) == pytest.approx(expected_area, rel=0.02)


def test_adjacent_polygons_have_no_overlap_or_gap():
    triangles = [np.array([[0, 0], corner, [6, 6]], float) for corner in ([6, 0], [0, 6])]
    assert (fill_polygon(triangles[:1], (6, 6)).inside ^ fill_polygon(triangles[1:], (6, 6)).inside).all()
