import math

import numpy as np
import pytest

from tests.core.measurement.builders import (
    SPACING,
    make_fundus_coordinates,
    make_layered_volume,
    measure_rows,
    stubbed_draw_maps,  # noqa: F401
    write_prediction,
)


def compute_quadrant_centroid(inner, outer):
    """Return the distance from the center to the centroid of a quadrant of the ring with radii `inner` and `outer`."""
    return 2 / 3 * (outer**3 - inner**3) / (outer**2 - inner**2) * math.sin(math.pi / 4) / (math.pi / 4)


def test_ellipsoid_measurements_match_analytic_values(tmp_path):
    y, x = (axis[:, None] for axis in make_fundus_coordinates())
    depth = (np.arange(128)[:, None] - 63.5) * SPACING[1]
    ellipsoid = ((y - 0.03) / 1.93) ** 2 + (depth / 0.2) ** 2 + ((x - 0.21) / 1.47) ** 2 <= 1
    rows = measure_rows(write_prediction(tmp_path / "a.nii.gz", ellipsoid, ["fluid", "drusen"]), tmp_path)
    expected = {"volume": 4 / 3 * math.pi * 1.93 * 0.2 * 1.47, "en_face_area": math.pi * 1.93 * 1.47}
    for measure, value in (expected | {"count": 1, "max_height": 400}).items():
        assert rows["all", "fluid", measure].value == pytest.approx(value, rel=0.01)
        assert (rows["all", "drusen", measure].value, rows["all", "drusen", measure].flags) == (0, ("absent",))
    field_rows = [row for (region, name, _), row in rows.items() if name == "fluid" and region != "all"]
    assert sum(row.value for row in field_rows) == pytest.approx(expected["volume"], rel=0.01)
    assert all("no-fovea" in row.flags and row.unit == "mm3" for row in field_rows)


@pytest.mark.parametrize(("eye", "nasal_sign"), [("OD", 1), ("OS", -1)])
@pytest.mark.parametrize(("direction", "superior_sign"), [("inferior-first", 1), ("superior-first", -1)])
def test_wedge_etdrs_fields_match_analytic_values(tmp_path, eye, nasal_sign, direction, superior_sign):
    y, x = make_fundus_coordinates()
    labels = make_layered_volume((250 + 31 * x + 17 * y) / 4)
    path = write_prediction(tmp_path / "a.nii.gz", labels, ["retina"], (1,), eye=eye, direction=direction)
    rows = measure_rows(path, tmp_path)
    slopes = {"nasal": 31 * nasal_sign, "temporal": -31 * nasal_sign}
    slopes |= {"superior": 17 * superior_sign, "inferior": -17 * superior_sign}
    expected = {"center": (250, math.pi / 4)} | {
        f"{ring}_{side}": (250 + slope * compute_quadrant_centroid(inner, outer), math.pi * (outer**2 - inner**2) / 4)
        for ring, (inner, outer) in {"inner": (0.5, 1.5), "outer": (1.5, 3)}.items()
        for side, slope in slopes.items()
    }
    for region, (thickness, area) in expected.items():
        assert rows[region, "retina", "mean_thickness"].value == pytest.approx(thickness, rel=0.01)
        assert rows[region, "total", "volume"].value == pytest.approx(thickness * area / 1000, rel=0.01)
        assert rows[region, "total", "volume"].coverage == 1


def test_field_names_mirror_with_eye_and_are_generic_without_it(tmp_path):
    _, x = make_fundus_coordinates()
    labels = make_layered_volume(np.random.default_rng(0).integers(20, 40, (65, 129)) + 5 * x)

    def measure_thickness(labels, **acquisition_fields):
        path = write_prediction(tmp_path / "a.nii.gz", labels, ["a"], (1,), **acquisition_fields)
        rows = measure_rows(path, tmp_path, center="scan")
        return {region: row.value for (region, *key), row in rows.items() if key == ["a", "mean_thickness"]}

    right, left = measure_thickness(labels, eye="OD"), measure_thickness(labels, eye="OS")
    assert measure_thickness(labels[..., ::-1], eye="OS") == pytest.approx(right)
    assert (left["outer_nasal"], left["outer_temporal"]) == (right["outer_temporal"], right["outer_nasal"])
    assert {name.partition("_")[2] for name in measure_thickness(labels)} == {"", "first", "last", "left", "right"}


def test_center_option_sets_grid_position_and_flag(tmp_path):
    y, x = make_fundus_coordinates()
    inner_thickness = 40 - 25 * np.exp(-((y - 0.43) ** 2 + (x + 0.6) ** 2) / 0.25) + 2 * x
    labels = make_layered_volume(inner_thickness, 35)
    path = write_prediction(tmp_path / "a.nii.gz", labels, ["inner", "outer"], (1, 2))
    cases = ("fovea", "fovea", (36.3, 52)), ("scan", "scan", (32, 64)), ("9,8", "given", (9, 8))
    for center, expected_source, expected_point in cases:
        rows = measure_rows(path, tmp_path, center=center)
        center_rows = [rows["grid", "", f"center_{axis}"] for axis in ("bscan", "ascan")]
        assert [row.value for row in center_rows] == pytest.approx(expected_point, abs=0.7)
        assert center_rows[0].flags == (f"center-{expected_source}",)
