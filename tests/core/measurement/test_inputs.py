import csv

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.io import savemat

import octseg
from octseg.cli.main import main
from octseg.core.data.scans.nifti import write_volume
from octseg.core.data.scans.scan import Acquisition, Scan
from tests.core.data.labels.formats.samples import get_corners, make_labelme, make_painted_mask, make_slicer, write_file
from tests.core.measurement.builders import (
    SPACING,
    make_layered_volume,
    measure_rows,
    stubbed_draw_maps,  # noqa: F401
    write_mask_image,
    write_prediction,
)

BOX_MASK = make_painted_mask((1, 2, 3, 12, 7))
"""A rectangle of 40 pixels of class 1."""


def read_measurement_table(directory):
    with (directory / "measurements.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_predictions_are_measured_from_stored_metadata(trained_run, phantom_manifest, tmp_path):
    scan = sorted((phantom_manifest.parent / "images").iterdir())[0]
    pixels = np.stack([np.asarray(octseg.open_image(scan).convert("L"))] * 3)
    write_volume(tmp_path / "cube.nii.gz", pixels, Scan(pixels, Acquisition(SPACING, eye="OS")))
    octseg.predict(
        trained_run, [scan, tmp_path / "cube.nii.gz"], tmp_path / "masks", save_uncertainty=True, save_scans=True
    )
    result, model = octseg.measure(tmp_path / "masks", tmp_path / "out"), octseg.load(trained_run)
    assert not result.failures
    assert {row.scan for row in result.rows} == {"cube", scan.stem}
    rows = {(row.scan, row.class_name, row.measure): row for row in result.rows if row.region == "all"}
    labels = model.predict(pixels)
    for class_index, name in list(enumerate(model.card.classes.names))[1:]:
        row = rows["cube", name, "volume"]
        assert (row.eye, row.unit, rows[scan.stem, name, "area"].unit) == ("OS", "mm3", "px2")
        assert row.value * row.coverage == pytest.approx((labels == class_index).sum() * np.prod(SPACING), rel=0.01)


def test_coverage_excludes_unlabeled_pixels_and_total_includes_lesions(tmp_path):
    mask = make_layered_volume(np.full((1, 40), 10), 20, height=60)[0]
    mask[18:23, :8], mask[10:20, 8:12], mask[:, 12:16], mask[-3:] = 3, 9, 0, 9
    write_file(
        tmp_path / "dataset.toml",
        'ignore = 9\nlayers = ["a", "b"]\nspacing = [0.1, 0.004, 0.05]\nclasses = {none = 0, a = 1, b = 2, fluid = 3}',
    )
    rows = measure_rows(write_mask_image(tmp_path / "masks/x.png", mask), tmp_path / "out")
    actual = {name: (row.value, row.coverage) for (_, name, measure), row in rows.items() if measure != "area"}
    assert actual == {"a": (40, 0.8), "b": (75, 0.8), "total": (120, 0.8)}
    assert rows["all", "fluid", "area"].value == pytest.approx(40 * 0.004 * 0.05)
    assert rows["all", "a", "area"].flags == ("low-coverage",)


def test_layer_detection_separates_layers_from_lesions(tmp_path, caplog):
    mask = make_layered_volume(np.full((1, 40), 10), 20, height=60)[0]
    mask[18:23, :8] = 3
    with caplog.at_level("INFO"):
        rows = measure_rows(write_mask_image(tmp_path / "x.png", mask), tmp_path / "out")
    assert {name for _, name, measure in rows if measure == "mean_thickness"} == {"class 1", "class 2", "total"}
    assert (rows["all", "class 3", "area"].unit, rows["all", "class 3", "area"].flags) == ("px2", ("no-spacing",))
    assert "detected lesions: class 3" in caplog.text
    assert "--spacing" in caplog.text
    write_file(tmp_path / "dataset.toml", "layers = []")
    assert {measure for *_, measure in measure_rows(tmp_path / "x.png", tmp_path / "out")} == {"area"}


def test_volume_directory_treats_numbering_gaps_as_unlabeled(tmp_path):
    for number in (8, 9, 11):
        write_mask_image(tmp_path / f"eye/{number}.png", BOX_MASK)
    rows = measure_rows(tmp_path / "eye", tmp_path / "out", volumes=True, spacing=SPACING)
    row = rows["all", "class 1", "volume"]
    assert (row.scan, row.value, row.coverage) == ("eye", pytest.approx(120 * np.prod(SPACING)), 0.75)
    assert rows["all", "class 1", "count"].value == 2


def test_radial_scan_is_measured_per_bscan(tmp_path):
    path = write_prediction(tmp_path / "a.nii.gz", np.stack([BOX_MASK] * 2), ["fluid"], pattern="radial")
    rows = octseg.measure(path, tmp_path / "out").rows
    assert [(row.scan, row.measure) for row in rows] == [("a#0", "area"), ("a#1", "area")]


def test_boundary_table_is_measured_with_subpixel_precision(tmp_path):
    lines = ["ascan,a top,a bottom,b top,b bottom", "0,1.25,3.5,4,9", "1,absent,absent,4,8", "2,,3,4,7"]
    rows = measure_rows(write_file(tmp_path / "x.csv", "\n".join(lines)), tmp_path / "out")
    actual = {name: (row.value, row.coverage) for (_, name, measure), row in rows.items() if measure != "area"}
    assert actual == {"a": (1.125, 0.6667), "b": (4, 1), "total": (5.875, 0.6667)}


def test_duke_file_yields_layer_and_fluid_measurements(tmp_path):
    layers, fluid = np.full((8, 30, 4), np.nan), np.full((20, 30, 4), np.nan)
    layers[:, :, 1], fluid[:, :, 1] = 2 + 1.5 * np.arange(8)[:, None], BOX_MASK
    savemat(tmp_path / "a.mat", {"images": np.ones((20, 30, 4)), "manualLayers1": layers, "manualFluid1": fluid})
    rows = measure_rows(tmp_path / "a.mat", tmp_path / "out")
    selected_rows = rows["all", "total", "mean_thickness"], rows["all", "fluid", "volume"]
    assert [(row.value, row.coverage) for row in selected_rows] == [(10.5, 0.25), (40, 0.25)]


def test_annotation_uses_size_and_spacing_of_its_scan(tmp_path):
    pixels = np.zeros((1, 20, 30), np.uint8)
    write_volume(tmp_path / "scans/x.nii.gz", pixels, Scan(pixels, Acquisition(SPACING, eye="OD")))
    annotation = make_labelme(tmp_path / "x_mask.json", ("IRF", "polygon", get_corners(2, 3, 12, 7)))
    row = measure_rows(annotation, tmp_path / "out", scans=tmp_path / "scans")["all", "IRF", "area"]
    assert (row.eye, row.value) == ("OD", pytest.approx(40 * 0.004 * 0.05))
    assert "--scans" in octseg.measure(annotation, tmp_path / "other").failures[annotation]


def test_cropped_slicer_segmentation_is_measured_without_scan(tmp_path):
    reference_fields = {
        "Segmentation_ReferenceImageExtentOffset": "5 6 2",
        "Segmentation_ConversionParameters": f"Reference image geometry|{'0;' * 16}0;60;0;39;0;10;|",
    }
    voxels, affine = np.ones((10, 4, 3), np.uint8), np.diag([*SPACING[::-1], 1])
    path = make_slicer(tmp_path / "a.seg.nrrd", voxels, [("IRF", 0, 1)], affine, **reference_fields)
    rows = measure_rows(path, tmp_path / "out")
    assert rows["all", "IRF", "volume"].value == pytest.approx(120 * np.prod(SPACING))
    assert [rows["grid", "", f"center_{axis}"].value for axis in ("bscan", "ascan")] == [5, 30]


def test_high_uncertainty_is_flagged_per_row(tmp_path):
    labels = np.stack([make_painted_mask((1, 2, 3, 12, 7), (2, 15, 3, 20, 7))] * 2)
    class_names = ["certain", "uncertain"]
    write_prediction(tmp_path / "masks/p/a.nii.gz", labels, class_names)
    write_volume(tmp_path / "masks/uncertainty/p/a.nii.gz", (labels == 2) * np.uint8(200), Scan(labels))
    rows = measure_rows(tmp_path / "masks", tmp_path / "out")
    assert [rows["all", name, "volume"].flags for name in class_names] == [(), ("high-uncertainty",)]


def test_table_escapes_names_that_spreadsheets_would_convert(tmp_path):
    names = ["007", "1-2", "=1+1", "MAR1", "1e5", "true", "marker 1", "P1"]
    for name in names:
        write_mask_image(tmp_path / f"masks/{name}.png", BOX_MASK)
    assert {row.scan for row in octseg.measure(tmp_path / "masks", tmp_path).rows} == set(names)
    expected = {f"'{name}" for name in names[:-2]} | set(names[-2:])
    assert {row["scan"] for row in read_measurement_table(tmp_path)} == expected


def test_duplicate_mask_names_are_disambiguated_by_path(tmp_path):
    masks = [write_mask_image(tmp_path / directory / "mask.png", BOX_MASK) for directory in "ab"]
    assert [row.scan for row in octseg.measure(masks, tmp_path / "out").rows] == ["a/mask.png", "b/mask.png"]


def test_command_continues_after_corrupt_file_and_requires_overwrite_flag(tmp_path):
    write_mask_image(tmp_path / "good.png", make_layered_volume(np.full((1, 40), 10), 20)[0])
    write_file(tmp_path / "bad.png", "not an image")
    arguments = ["measure", str(tmp_path), "--out", str(tmp_path / "out"), "--spacing", "0,0.004,0.01", "--eye", "OS"]
    cases = ([], "bad.png is damaged"), ([], "--overwrite"), (["--overwrite"], "1 of the files failed")
    for extra_arguments, expected_message in cases:
        result = CliRunner().invoke(main, arguments + extra_arguments)
        assert (result.exit_code, expected_message in result.stderr) == (2, True)
        assert {row["scan"] for row in read_measurement_table(tmp_path / "out")} == {"good"}
    lines = (tmp_path / "out/measurements.csv").read_text().splitlines()
    assert lines[:2] == [
        "scan,eye,region,class,measure,value,unit,coverage,flags",
        "good,OS,all,class 1,mean_thickness,40,um,1.0,",
    ]


@pytest.mark.parametrize(
    "option", [{"spacing": "120,3.9,11.7"}, {"spacing": (1, 1, 1)}, {"spacing": "0.1"}, {"center": "1"}, {"eye": "R"}]
)
def test_measure_rejects_invalid_options(tmp_path, option):
    with pytest.raises(octseg.OctsegError, match=f"Bad setting {next(iter(option))}"):
        octseg.measure(write_mask_image(tmp_path / "a.png", BOX_MASK), tmp_path / "out", **option)
