"""Dataset loading from volumes and annotation files."""

import json
import shutil

import nibabel
import numpy as np
import pytest
import tifffile

import octseg
from octseg import IGNORE, OctsegError
from octseg.core.data.dataset import load_dataset
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.scans.readers import ReaderRegistry
from tests.helpers import make_banded_mask, make_noise_image, save_image, write_data_directory
from tests.plugins.readers import builders

SHAPE = (7, 32, 48)


def load_at_native_size(path, **arguments):
    return load_dataset(path, lambda masks: SHAPE[1:], **arguments)


def write_nifti(path, voxels):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels.T, np.diag([0.0117, 0.0039, 0.12, 1])), path)


def make_lesion_labels(bscan_indices, dtype="u1"):
    labels = np.zeros(SHAPE, dtype)
    labels[bscan_indices, 4:10, 30:41] = 1
    return labels


def write_volume_dataset(root, labels=None, toml=""):
    write_nifti(root / "images/v.nii.gz", builders.make_volume(SHAPE))
    if labels is not None:
        write_nifti(root / "masks/v.nii.gz", labels)
    (root / "masks").mkdir(exist_ok=True)
    (root / "dataset.toml").write_text(toml)
    return root


def write_vol_exports(root, patient_ids):
    """Write a .vol file for each name in `patient_ids`, with stored boundaries for two of its four B-scans."""
    depths = np.full((2, 4, 48), np.nan)
    depths[:, :2] = np.array([8, 20])[:, None, None]
    for seed, (name, patient_id) in enumerate(patient_ids.items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        builders.write_vol(root / name, builders.make_volume((4, 32, 48), seed=seed) / 255, depths, patient_id)
    return root


def get_labeled_bscan_indices(dataset):
    return [dataset.entries[index].bscan for index in dataset.labeled_indices]


def make_rectangle(name, left):
    return {"label": name, "shape_type": "polygon", "points": [[left, 4], [left + 10, 4], [left + 10, 10], [left, 10]]}


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
def test_label_volume_preserves_orientation(tmp_path, dtype):
    dataset = load_at_native_size(write_volume_dataset(tmp_path, make_lesion_labels([1, 2], dtype)))
    np.testing.assert_array_equal(dataset.labels, make_lesion_labels([1, 2]))
    assert np.corrcoef(dataset.scans.get_bscans(range(7)).ravel(), builders.make_volume(SHAPE).ravel())[0, 1] > 0.999


def test_tiff_stack_labels_bscan_directory_in_natural_order(tmp_path):
    for index, bscan in enumerate(builders.make_volume(SHAPE)):
        save_image(tmp_path / f"images/v/{index + 6}.png", bscan)
    (tmp_path / "masks").mkdir()
    tifffile.imwrite(tmp_path / "masks/v.tif", make_lesion_labels([1, 2]))
    dataset = load_at_native_size(tmp_path)
    np.testing.assert_array_equal(dataset.labels, make_lesion_labels([1, 2]))
    assert np.corrcoef(dataset.scans.get_bscans(range(7)).ravel(), builders.make_volume(SHAPE).ravel())[0, 1] > 0.999


def test_non_contiguous_labels_require_sparse_setting(tmp_path):
    with pytest.raises(OctsegError, match=r"(?s)v.nii.gz.*sparse = true.*sparse = false"):
        load_at_native_size(write_volume_dataset(tmp_path, make_lesion_labels([0, 3, 6])))
    sparse_dataset = load_at_native_size(write_volume_dataset(tmp_path, toml="sparse = true"))
    assert get_labeled_bscan_indices(sparse_dataset) == [0, 3, 6]
    dense_dataset = load_at_native_size(write_volume_dataset(tmp_path, toml="sparse = false"))
    assert get_labeled_bscan_indices(dense_dataset) == [*range(7)]


def test_empty_bscans_of_layer_volumes_and_ignored_bscans_are_unlabeled(tmp_path):
    layer_labels = np.zeros(SHAPE, "u1")
    layer_labels[3:5] = make_banded_mask([0, 1, 2, 0], SHAPE[1:])
    dataset = load_at_native_size(write_volume_dataset(tmp_path, layer_labels))
    assert (get_labeled_bscan_indices(dataset), len(dataset.unlabeled_indices)) == ([3, 4], 5)
    lesion_labels = make_lesion_labels([0, 3, 6])
    lesion_labels[[1, 2, 4]] = 9
    dataset = load_at_native_size(write_volume_dataset(tmp_path, lesion_labels, "ignore = 9"))
    assert get_labeled_bscan_indices(dataset) == [0, 3, 5, 6]


def test_2d_masks_label_single_bscans_of_volume(tmp_path):
    save_image(write_volume_dataset(tmp_path) / "masks/v/05.png", make_lesion_labels([0])[0])
    assert get_labeled_bscan_indices(load_at_native_size(tmp_path)) == [5]
    (tmp_path / "masks/v/05.png").rename(tmp_path / "masks/v.png")
    with pytest.raises(OctsegError, match=r"v.png is one B-scan, but .* has 7"):
        load_at_native_size(tmp_path)
    (tmp_path / "masks/v.json").write_text(json.dumps({"shapes": [make_rectangle("class 1", 30)], "imagePath": "x"}))
    (tmp_path / "dataset.toml").write_text('classes = { background = 0, "class 1" = 1 }')
    (tmp_path / "m.csv").write_text("image,mask,bscan\nimages/v.nii.gz,masks/v.png,4\nimages/v.nii.gz,masks/v.json,2")
    dataset = load_at_native_size(tmp_path / "m.csv")
    assert (get_labeled_bscan_indices(dataset), len(dataset.unlabeled_indices)) == ([2, 4], 5)
    assert (dataset.labels[0] != dataset.labels[1]).mean() < 0.02
    (tmp_path / "m.csv").write_text("image,mask,bscan\nimages/v.nii.gz,masks/v.png,7")
    with pytest.raises(OctsegError, match=r"B-scan 7, but .* has 0 to 6"):
        load_at_native_size(tmp_path / "m.csv")


def test_duke_file_labels_only_annotated_bscans_and_columns(tmp_path):
    boundaries = np.full((8, 61, 48), np.nan)
    boundaries[:, 5:56:5, 10:40] = np.arange(4, 28, 3)[:, None, None]
    builders.write_duke(tmp_path / "subject.mat", builders.make_volume((61, 32, 48)), boundaries)
    dataset = load_at_native_size(tmp_path)
    assert get_labeled_bscan_indices(dataset) == [*range(5, 56, 5)]
    assert (len(dataset.unlabeled_indices), dataset.layers.layers) == (50, (*range(1, 8),))
    assert (dataset.labels[:, :, :10] == IGNORE).all()
    assert dataset.labels[0, :, 10].tolist() == [0] * 4 + np.repeat(range(1, 8), 3).tolist() + [0] * 7


def test_header_ids_keep_both_eyes_in_one_split_and_out_of_unlabeled_pool(tmp_path):
    dataset = load_at_native_size(
        write_vol_exports(tmp_path, {f"{index}.vol": f"P{index // 2}" for index in range(12)})
    )
    held_out = {int(entry.image.stem) for entry in dataset.get_labeled_entries("val")}
    assert sorted(held_out) == [min(held_out) // 2 * 2, min(held_out) // 2 * 2 + 1]
    assert (len(dataset.labeled_indices), len(dataset.unlabeled_indices)) == (20, 20)
    assert held_out.isdisjoint(int(dataset.entries[index].image.stem) for index in dataset.unlabeled_indices)


def test_header_id_in_two_splits_is_rejected_without_disclosing_id(tmp_path):
    write_vol_exports(tmp_path, {"train/a.vol": builders.PATIENT_ID, "test/b.vol": builders.PATIENT_ID})
    with pytest.raises(OctsegError, match=r"One patient id .*test/b.vol.*train/a.vol") as error:
        load_at_native_size(tmp_path)
    assert builders.PATIENT_ID not in str(error.value)


def test_blank_bscans_are_not_duplicates_across_splits(tmp_path):
    for seed, split in enumerate(["train", "test"]):
        write_nifti(
            tmp_path / f"images/{split}/v.nii",
            builders.make_volume(SHAPE, seed=seed) * (np.arange(7) < 6)[:, None, None].astype("u1"),
        )
        write_nifti(tmp_path / f"masks/{split}/v.nii", make_lesion_labels([1, 2]))
    assert len(set(load_at_native_size(tmp_path).group_ids)) == 2


def test_annotation_label_names_define_classes(tmp_path):
    for index, shapes in enumerate(
        [[make_rectangle("SRF", 2), make_rectangle("irf", 30)], [make_rectangle("IRF", 30)]]
    ):
        save_image(tmp_path / f"{index}.png", make_noise_image(index, SHAPE[1:]))
        (tmp_path / f"{index}.json").write_text(json.dumps({"shapes": shapes, "imagePath": "x"}))
    dataset = load_at_native_size(tmp_path)
    assert dataset.classes.names == ("background", "irf", "SRF")
    assert dataset.labels[:, 6, [5, 35]].tolist() == [[2, 1], [0, 1]]
    (tmp_path / "dataset.toml").write_text('classes = { none = 0, fluid = [255, "IRF", "SRF"] }')
    assert load_at_native_size(tmp_path).labels[:, 6, [5, 35]].tolist() == [[1, 1], [0, 1]]
    (tmp_path / "dataset.toml").write_text("classes = { none = 0, IRF = 1 }")
    with pytest.raises(OctsegError, match=r"0.json contains 'SRF'"):
        load_at_native_size(tmp_path)


def test_mixed_named_and_numeric_labels_load_with_suggested_setting(tmp_path):
    write_data_directory(tmp_path, [make_banded_mask([0, 1])])
    (tmp_path / "masks/1.json").write_text(json.dumps({"shapes": [make_rectangle("fluid", 2)], "imagePath": "x"}))
    with pytest.raises(OctsegError, match="name their classes") as error:
        load_at_native_size(tmp_path)
    (tmp_path / "dataset.toml").write_text(str(error.value).splitlines()[-1])
    assert [labels.max() for labels in load_at_native_size(tmp_path).labels] == [1, 1]


def test_coco_file_labels_only_listed_images(tmp_path):
    for seed, name in enumerate(["p1/1.png", "p2/1.png", "p2/2.png"]):
        save_image(tmp_path / "images" / name, make_noise_image(seed, SHAPE[1:]))
    document = {
        "images": [{"id": 1, "file_name": "p2\\1.png"}, {"id": 2, "file_name": "p2/2.png"}],
        "categories": [{"id": 4, "name": "cyst"}],
        "annotations": [{"image_id": 1, "category_id": 4, "segmentation": [[30, 4, 41, 4, 41, 10, 30, 10]]}],
    }
    (tmp_path / "annotations.json").write_text(json.dumps(document))
    dataset = load_at_native_size(tmp_path)
    assert [dataset.entries[index].name for index in dataset.unlabeled_indices] == ["images/p1/1.png"]
    np.testing.assert_array_equal(dataset.labels, make_lesion_labels([0])[:2])


def test_yolo_layout_loads_class_names_and_polygons(tmp_path):
    save_image(tmp_path / "train/images/a.jpg", make_noise_image(0, SHAPE[1:]))
    (tmp_path / "train/labels").mkdir()
    (tmp_path / "train/labels/a.txt").write_text("1 0.625 0.125 0.8542 0.125 0.8542 0.3125 0.625 0.3125\n")
    (tmp_path / "data.yaml").write_text("names: [drusen, cyst]")
    dataset = load_at_native_size(tmp_path)
    assert dataset.classes.names == ("background", "cyst")
    np.testing.assert_array_equal(dataset.labels, make_lesion_labels([0])[:1])


def test_real_heidelberg_exports_load_as_one_scan_each(real_data, tmp_path):
    formats_directory = real_data.parent / "formats"
    # B11.tif is not part of the XML export.
    shutil.copytree(formats_directory / "heidelberg-xml", tmp_path / "xml", ignore=shutil.ignore_patterns("B11.tif"))
    shutil.copy(formats_directory / "heidelberg-vol/line.vol", tmp_path)
    actual = {scan.image: (scan.shape, scan.acquisition.eye) for scan in octseg.check(tmp_path).scans}
    assert actual == {"line.vol": ((1, 496, 768), "OD"), "xml/test_dummy.xml": ((10, 40, 50), "OD")}


def test_scans_with_different_boundaries_require_layers_setting(tmp_path):
    depths = np.ones((3, 1, 48)) * np.array([8, 20, 12])[:, None, None]
    for count in (2, 3):
        builders.write_vol(
            tmp_path / f"{count}.vol", builders.make_volume((1, 32, 48), seed=count) / 255, depths[:count]
        )
    class_names = [statistics.name for statistics in octseg.check(tmp_path / "3.vol").classes]
    assert class_names == ["background", "ILM-RNFL", "RNFL-BM"]
    with pytest.raises(OctsegError, match=r"2.vol defines ILM-BM; "):
        load_at_native_size(tmp_path)
    (tmp_path / "dataset.toml").write_text('layers = ["ILM-BM"]')
    assert load_at_native_size(tmp_path).labels[:, :, 0].sum(1).tolist() == [12, 12]


def test_one_annotated_bscan_per_volume_requires_sparse_setting(tmp_path):
    for seed in range(3):
        write_nifti(tmp_path / f"images/{seed}.nii", builders.make_volume(SHAPE, seed=seed))
        write_nifti(tmp_path / f"masks/{seed}.nii", make_lesion_labels([3]))
    with pytest.raises(OctsegError, match="sparse = true"):
        load_at_native_size(tmp_path)


def test_scans_with_common_directory_or_header_id_form_one_group(tmp_path):
    root = write_vol_exports(tmp_path / "a", {"p1/1.vol": "x", "p1/2.vol": "y", "p2/1.vol": "y", "p3/1.vol": "z"})
    assert load_at_native_size(root).group_ids[::4] == [0, 0, 0, 1]
    (root / "m.csv").write_text("image,mask,patient,split\np1/2.vol,,017,test\np2/1.vol,,,\np3/1.vol,p3/1.vol,,")
    dataset = load_at_native_size(root / "m.csv")
    assert {dataset.entries[index].image.parent.name for index in dataset.unlabeled_indices} == {"p3"}


def test_single_frame_dicoms_are_stacked_by_instance_number(tmp_path):
    pixels = np.stack([make_noise_image(seed) for seed in range(3)])
    for name, index in zip("abc", (2, 0, 1), strict=True):
        builders.write_dicom(tmp_path / f"{name}.dcm", pixels[index][None], InstanceNumber=index + 1)
    save_image(tmp_path / "a_mask.png", make_banded_mask([0, 1]))
    np.testing.assert_array_equal(ReaderRegistry().read_scans(tmp_path)[0].pixels, pixels)


def test_color_classes_get_unused_volume_values():
    classes = ClassMap(names=tuple("abcd"), values=((0,), ("#ff0000",), (1,), ("#00ff00",)), ignore=(3,))
    assert classes.volume_values == (0, 2, 1, 4)
    assert [classes.get_index_by_code(True)[value] for value in classes.volume_values] == [0, 1, 2, 3]
