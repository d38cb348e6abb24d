"""Prediction on volumes, and reading predicted volumes back as labels."""

import shutil

import nrrd
import numpy as np
import pytest
import SimpleITK
from PIL import Image

import octseg
from octseg.core.data.dataset import load_dataset
from octseg.core.data.scans.readers import ReaderRegistry
from octseg.testing.runs import train_tiny_model
from tests.helpers import make_banded_mask, make_noise_image, save_image, write_data_directory
from tests.plugins.readers import builders


@pytest.fixture
def bscan_stack(phantom_manifest):
    return np.stack([np.asarray(Image.open(phantom_manifest.parent / f"images/00{index}.png")) for index in range(5)])


def write_itk_volume(path, pixels):
    image = SimpleITK.GetImageFromArray(pixels)
    image.SetSpacing((0.0117, 0.0039, 0.12))
    image.SetOrigin((1, -2, 3))
    image.SetDirection((0.6, 0, 0.8, 0.8, 0, -0.6, 0, 1, 0))
    path.parent.mkdir(exist_ok=True)
    SimpleITK.WriteImage(image, path)
    return path


@pytest.mark.parametrize("suffix", ["nii.gz", "nrrd", "mhd", "tif"])
def test_predicted_volume_has_source_geometry(trained_run, bscan_stack, tmp_path, suffix):
    source = write_itk_volume(tmp_path / f"v.1.{suffix}", bscan_stack)
    assert octseg.predict(trained_run, source, tmp_path / "out", save_uncertainty=True).masks == [
        tmp_path / "out/v.1.nii.gz"
    ]
    mask, uncertainty, scan = map(
        SimpleITK.ReadImage, (tmp_path / "out/v.1.nii.gz", tmp_path / "out/uncertainty/v.1.nii.gz", source)
    )
    np.testing.assert_array_equal(SimpleITK.GetArrayFromImage(mask), octseg.load(trained_run).predict(bscan_stack))
    for getter in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        np.testing.assert_allclose(
            [getattr(image, getter)() for image in (mask, uncertainty)], [getattr(scan, getter)()] * 2, atol=1e-5
        )


def test_device_file_prediction_preserves_acquisition_and_saves_scans(trained_run, bscan_stack, tmp_path):
    source = builders.write_vol(tmp_path / "v.vol", (bscan_stack / 255) ** 4, eye="OS")
    octseg.predict(trained_run, source, tmp_path / "out", save_scans=True)
    [[mask], [saved_scan], [scan]] = map(
        ReaderRegistry().read_scans, (tmp_path / "out/v.nii.gz", tmp_path / "out/sources/v.nii.gz", source)
    )
    assert mask.acquisition == scan.acquisition
    assert (mask.pixels == octseg.load(trained_run).predict(bscan_stack)).mean() > 0.999
    np.testing.assert_array_equal(octseg.load(trained_run).predict(saved_scan.pixels), mask.pixels)
    with pytest.raises(octseg.OctsegError, match="exists already"):
        octseg.predict(trained_run, source, tmp_path / "out")


def test_multi_scan_file_produces_one_mask_per_scan(trained_run, tmp_path):
    series = [(builders.make_volume((count, 32, 48), "u2"), eye, 3) for count, eye in ((3, "R"), (1, "L"))]
    masks = octseg.predict(trained_run, builders.write_e2e(tmp_path / "v.e2e", series), tmp_path / "out").masks
    assert {mask.name: ReaderRegistry().read_scans(mask)[0].acquisition.eye for mask in masks} == {
        "v-1.nii.gz": "OD",
        "v-2.png": "OS",
    }


def test_bscan_directory_is_one_volume_when_declared(trained_run, bscan_stack, tmp_path):
    for index, bscan in enumerate(bscan_stack):
        save_image(tmp_path / f"data/images/eye/{index + 8}.png", bscan)
    (tmp_path / "data/dataset.toml").write_text("volumes = true\nspacing = [0.12, 0.0039, 0.0117]")
    [mask] = octseg.predict(trained_run, tmp_path / "data/images", tmp_path / "out").masks
    [scan] = ReaderRegistry().read_scans(mask)
    np.testing.assert_array_equal(scan.pixels, octseg.load(trained_run).predict(bscan_stack))
    assert (mask.name, scan.acquisition.spacing) == ("eye.nii.gz", (0.12, 0.0039, 0.0117))
    assert len(octseg.predict(trained_run, tmp_path / "data/images", tmp_path / "bscans", volumes=False).masks) == 5
    shutil.copytree(tmp_path / "bscans", tmp_path / "data/masks")
    assert octseg.evaluate(data=tmp_path / "data", predictions=tmp_path / "out").mean_dice == 1
    shutil.rmtree(tmp_path / "data/masks")
    shutil.copytree(tmp_path / "out", tmp_path / "data/masks")
    assert octseg.evaluate(data=tmp_path / "data", predictions=tmp_path / "bscans").mean_dice == 1


@pytest.mark.parametrize("values", [[0, 26, 255], [(0, 0, 0), (0, 255, 0), (255, 0, 0)]])
@pytest.mark.parametrize("tool", ["as predicted", "slicer"])
def test_corrected_prediction_loads_as_labels(tmp_path, values, tool):
    data = write_data_directory(tmp_path / "data", [make_banded_mask(values)], unlabeled=0)
    run = train_tiny_model(data, tmp_path / "run", steps=1, method="supervised")
    source = write_itk_volume(data / "images/v.nrrd", np.stack([make_noise_image(5), make_noise_image(6)]))
    [predicted] = octseg.predict(run, source, tmp_path / "out", save_uncertainty=True).masks
    volume_values = octseg.load(run).classes.volume_values
    expected = np.stack([make_banded_mask([0, 2, 1]), make_banded_mask([1, 0, 2])])
    assert set(np.unique(ReaderRegistry().read_scans(predicted)[0].pixels)) <= set(volume_values)
    corrected = SimpleITK.GetImageFromArray(np.array(volume_values, np.uint8)[expected])
    corrected.CopyInformation(SimpleITK.ReadImage(predicted))
    if tool == "slicer":
        for index, value in enumerate(volume_values[1:]):
            for key, field_value in {"Name": f"Segment_{value}", "LabelValue": value, "Layer": 0}.items():
                corrected.SetMetaData(f"Segment{index}_{key}", str(field_value))
        SimpleITK.WriteImage(corrected, data / "masks/v.seg.nrrd")
        assert "Segment0_Name" in nrrd.read_header(str(data / "masks/v.seg.nrrd"))
    else:
        SimpleITK.WriteImage(corrected, predicted)
        shutil.copytree(tmp_path / "out", data / "masks", dirs_exist_ok=True)
    if isinstance(values[0], tuple):  # the files do not store the mapping from values to colors
        (data / "dataset.toml").write_text(octseg.check(data).problems[0].splitlines()[-1])
    np.testing.assert_array_equal(load_dataset(data, lambda masks: (40, 48)).labels[1:], expected)


def test_run_and_predicted_volumes_have_equal_dice(trained_run, phantom_manifest, tmp_path):
    images, masks = (
        np.stack(
            [np.asarray(Image.open(phantom_manifest.parent / f"{directory}/0{index}.png")) for index in (11, 12, 13)]
        )
        for directory in ("images", "masks")
    )
    write_itk_volume(tmp_path / "images/v.nii.gz", images)
    write_itk_volume(tmp_path / "masks/v.mha", masks)
    shutil.copy(phantom_manifest.with_name("dataset.toml"), tmp_path)
    octseg.predict(trained_run, tmp_path / "images", tmp_path / "out", save_scans=True)
    run_scores = octseg.evaluate(trained_run, tmp_path)
    file_scores = octseg.evaluate(data=tmp_path, predictions=tmp_path / "out")
    assert run_scores.mean_dice == file_scores.mean_dice == octseg.evaluate(trained_run, phantom_manifest).mean_dice
    assert (run_scores.distance_unit, run_scores.groups, run_scores.scans[2].image) == ("mm", 1, "images/v.nii.gz#2")
