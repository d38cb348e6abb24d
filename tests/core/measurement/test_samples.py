import pytest
from PIL import Image

from octseg.core.measurement.regions import SECTOR_NAMES
from tests.core.data.labels.formats.samples import get_shared_sample
from tests.core.measurement.builders import measure_rows


def test_circle_scan_yields_sector_means_and_profile(tmp_path):
    rows = measure_rows(get_shared_sample("heidelberg-vol/circle.vol"), tmp_path)
    means = [rows[region, "ILM-RNFL", "mean_thickness"].value for region in ("all", *SECTOR_NAMES)]
    assert means == pytest.approx([110.94, 85.6, 158.1, 120.1, 75.9, 117.8, 168.6], rel=0.005)
    assert rows["all", "total", "mean_thickness"].value == pytest.approx(341.81, rel=0.005)
    assert "volume" not in {measure for *_, measure in rows}
    assert len((tmp_path / "maps/circle.csv").read_text().splitlines()) == 1 + 768
    Image.open(tmp_path / "maps/circle.png").verify()


def test_line_scan_uses_header_metadata_unless_overridden(tmp_path, caplog):
    path = get_shared_sample("heidelberg-vol/line.vol")
    rows = measure_rows(path, tmp_path)
    row = rows["all", "ILM-BM", "mean_thickness"]
    assert (row.value, row.coverage) == pytest.approx((316.75, 633 / 768), rel=0.005)
    assert (row.eye, row.flags) == ("OD", ("low-coverage",))
    assert {measure for *_, measure in rows} == {"mean_thickness", "area"}
    rows = measure_rows(path, tmp_path / "other", spacing=(0.1, 0.002, 0.01), eye="OS")
    overridden_row = rows["all", "ILM-BM", "mean_thickness"]
    assert (overridden_row.value, overridden_row.eye) == (pytest.approx(row.value * 0.002 / 0.00387167), "OS")
    assert "header-overruled" in overridden_row.flags
    assert "is overridden by an option" in caplog.text


def test_iowa_surfaces_match_reference_thickness_and_coverage(tmp_path):
    rows = measure_rows(get_shared_sample("iowa-surfaces.xml.gz"), tmp_path, center="scan")
    assert rows["all", "total", "mean_thickness"].value == pytest.approx(300.16, rel=0.005)
    assert rows["all", "total", "mean_thickness"].coverage == pytest.approx(1 - 84 / (19 * 512), abs=1e-4)
    assert rows["center", "total", "mean_thickness"].value == pytest.approx(290.5, rel=0.005)
    assert [round(rows[f"outer_{side}", "total", "volume"].coverage, 2) for side in ("first", "last")] == [0.61] * 2


def test_inverted_band_is_skipped_and_other_bands_are_measured(tmp_path, caplog):
    rows = measure_rows(get_shared_sample("heidelberg-xml/test_dummy.xml"), tmp_path)
    assert rows["all", "PR1-PR2", "mean_thickness"].value is None
    assert rows["inner_superior", "total", "volume"].coverage < rows["center", "total", "volume"].coverage < 1
    assert "PR1 is below PR2" in caplog.text
