import numpy as np
import pytest
from scipy.interpolate import RegularGridInterpolator

from octseg.core.data.scans.scan import Acquisition
from octseg.core.measurement.regions import build_circle_sectors, build_etdrs_fields


@pytest.mark.parametrize("seed", range(5))
def test_etdrs_weights_integrate_bilinear_interpolation(seed):
    rng = np.random.default_rng(seed)
    shape, spacing = rng.integers([8, 40], [60, 300]), rng.uniform([0.05, 0.015], [0.3, 0.06])
    values, center = rng.uniform(100, 300, shape), rng.uniform(0.3, 0.7, 2) * (shape - 1)
    fields = build_etdrs_fields(tuple(shape), Acquisition((spacing[0], 0.004, spacing[1])), tuple(center))
    y, x = points = rng.uniform(-3, 3, (2, 400_000))
    interpolator = RegularGridInterpolator([np.arange(size) for size in shape], values, bounds_error=False)
    samples, ring_indices = interpolator(center + points.T / spacing), np.digitize(np.hypot(y, x), [0.5, 1.5, 3])
    side_indices = np.where(abs(y) > abs(x), y > 0, 2 + (x > 0))
    field_indices = np.where(ring_indices == 0, 0, 4 * ring_indices - 3 + side_indices)
    for index, field in enumerate(fields):
        field_samples = samples[field_indices == index]
        assert field.weights.sum() / field.area == pytest.approx(np.isfinite(field_samples).mean(), abs=0.015)
        assert (field.weights * values).sum() / field.area == pytest.approx(np.nan_to_num(field_samples).mean(), abs=3)


def test_etdrs_field_areas_match_eyepy():
    from eyepy.core.grids import grid

    eyepy_masks = grid((620, 620), [50, 150, 300], "OD", [1, 4, 4], [0, 45, 45])
    expected = [mask.sum() for mask in eyepy_masks.values()]
    fields = build_etdrs_fields((620, 620), Acquisition((0.01, 0.004, 0.01)), (309.5, 309.5))
    assert [field.weights.sum() for field in fields] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("width", [100, 768])
def test_sectors_partition_circle(width):
    sectors = build_circle_sectors(width, Acquisition())
    np.testing.assert_allclose(sum(sector.weights for sector in sectors), 1)
    assert [sector.weights.sum() * 360 / width for sector in sectors] == pytest.approx([90, 45, 45] * 2)
    assert sectors[0].name == "sector_1"
