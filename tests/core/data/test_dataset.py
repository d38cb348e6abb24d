"""Dataset loading from directories and manifests, and split assignment."""

import shutil
from unittest import mock

import numpy as np
import pytest

from octseg import OctsegError
from octseg.core.data.dataset import load_dataset
from octseg.core.data.labels.files import DataFiles
from octseg.core.data.scans.readers import ReaderRegistry
from tests.helpers import make_banded_mask, make_noise_image, save_image, write_data_directory

MASK = make_banded_mask([0, 1])


def load_small_dataset(path, **arguments):
    return load_dataset(path, lambda masks: (32, 32), **arguments)


def write_manifest(root, text):
    write_data_directory(root, [MASK] * 3)
    (root / "m.csv").write_bytes(text.encode())
    return root / "m.csv"


def write_patient_directories(root, patient_count=10):
    """Write one subdirectory per patient, with two labeled scans and one unlabeled scan."""
    for index in range(3 * patient_count):
        name = f"p{index // 3}/{index % 3}.png"
        save_image(root / "images" / name, make_noise_image(index))
        if index % 3 < 2:
            save_image(root / "masks" / name, MASK)
    return root


def test_flat_directory_uses_all_labels_for_training(tmp_path):
    dataset = load_small_dataset(write_data_directory(tmp_path, [MASK] * 8, unlabeled=2))
    assert (len(dataset.labeled_indices), len(dataset.unlabeled_indices), dataset.get_labeled_entries("val")) == (
        8,
        2,
        [],
    )
    np.testing.assert_array_equal(dataset.labels[0], make_banded_mask([0, 1], (32, 32)))


def test_load_dataset_decodes_scans_once_and_masks_twice(tmp_path):
    write_data_directory(tmp_path, [MASK] * 3, unlabeled=1)
    with (
        mock.patch.object(ReaderRegistry, "read_scans", autospec=True, side_effect=ReaderRegistry.read_scans) as scans,
        mock.patch.object(DataFiles, "read_labels", autospec=True, side_effect=DataFiles.read_labels) as masks,
    ):
        load_small_dataset(tmp_path)
    assert (len(scans.call_args_list), len(masks.call_args_list)) == (4, 6)


def test_empty_boundary_error_refers_to_labels_not_dataset_toml(tmp_path):
    save_image(tmp_path / "images/a.png", make_noise_image(0))
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/a.csv").write_text("ascan,ILM,RNFL,BM\n" + "".join(f"{x},5,12,\n" for x in range(48)))
    with pytest.raises(OctsegError, match=r"^The labels' boundaries define the layers RNFL-BM.*empty throughout"):
        load_small_dataset(tmp_path)
    (tmp_path / "dataset.toml").write_text('layers = ["ILM-RNFL"]')
    assert load_small_dataset(tmp_path).classes.names == ("background", "ILM-RNFL")


def test_unusable_mask_is_logged_when_it_is_the_only_mask(tmp_path, caplog):
    save_image(tmp_path / "images/a.png", make_noise_image(0))
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/a.csv").touch()
    with pytest.raises(OctsegError, match="no labeled scan"):
        load_small_dataset(tmp_path)
    assert f"not used as labels: {tmp_path / 'masks/a.csv'}" in caplog.text


@pytest.mark.parametrize("seed", range(4))
def test_validation_patients_are_excluded_from_training(tmp_path, seed):
    dataset = load_small_dataset(write_patient_directories(tmp_path), seed=seed)
    held_out = {entry.patient for entry in dataset.get_labeled_entries("val")}
    assert len(held_out) == 2
    assert held_out.isdisjoint(
        dataset.entries[index].patient for index in dataset.labeled_indices + dataset.unlabeled_indices
    )
    assert (len(dataset.labeled_indices), len(dataset.unlabeled_indices)) == (16, 8)


def test_validation_split_excludes_only_patient_with_a_class(tmp_path):
    save_image(write_patient_directories(tmp_path, 5) / "masks/p2/0.png", make_banded_mask([0, 1, 2]))
    for seed in range(12):
        assert load_small_dataset(tmp_path, seed=seed).get_labeled_entries("val")[0].patient != "p2"


def test_labeled_subsets_are_nested_and_selected_by_patient(tmp_path):
    write_patient_directories(tmp_path)
    quarter, half, full = (load_small_dataset(tmp_path, labeled=labeled) for labeled in ("25%", "8", "100%"))
    assert set(quarter.labeled_indices) < set(half.labeled_indices) < set(full.labeled_indices)
    assert (len(quarter.labeled_indices), len(quarter.unlabeled_indices)) == (4, 20)
    assert len({quarter.entries[index].patient for index in quarter.labeled_indices}) == 2
    assert quarter.get_labeled_entries("val") == full.get_labeled_entries("val")
    with pytest.raises(OctsegError, match="more than the 16"):
        load_small_dataset(tmp_path, labeled="17")


def test_subdirectories_with_split_names_define_splits(tmp_path):
    for seed, split in enumerate(["training", "val", "testing"]):
        save_image(tmp_path / "images" / split / "a.png", make_noise_image(seed))
        save_image(tmp_path / "masks" / split / "a.png", MASK)
    assert {entry.name: entry.split for entry in load_small_dataset(tmp_path).entries}["images/testing/a.png"] == "test"
    save_image(tmp_path / "images/holdout/a.png", make_noise_image(9))
    with pytest.raises(OctsegError, match="a train directory next to holdout"):
        load_small_dataset(tmp_path)


def test_unlabeled_directory_is_not_a_patient(tmp_path):
    write_patient_directories(tmp_path, 5)
    for index in range(5):
        save_image(tmp_path / f"images/unlabeled/p{index}/9.png", make_noise_image(90 + index))
    dataset = load_small_dataset(tmp_path)
    unlabeled_patients = {dataset.entries[index].name.split("/")[-2] for index in dataset.unlabeled_indices}
    assert dataset.get_labeled_entries("val")[0].patient not in unlabeled_patients


@pytest.mark.parametrize(
    "text",
    [
        "image,mask,patient,split\nimages/0.png,masks/0.png,07,train\nimages/1.png,masks/1.png,7,val\n",
        "\ufeffImage;MASK ;Patient;Split\r\n;;;\r\nimages\\0.png;masks\\0.png;07;Train\r\n\r\n"
        "images/1.png;masks/1.png;7;validation",
        'Study A\nnote\timage\tmask\tpatient\tsplit\n\t"images/0.png"\tmasks/0.png\t07\ttrain\n'
        "x\timages/1.png\tmasks/1.png\t7\tval",
    ],
)
def test_manifest_accepts_common_csv_dialects(tmp_path, text):
    entries = load_small_dataset(write_manifest(tmp_path, text)).entries
    assert [(entry.name, entry.mask.name, entry.patient, entry.split) for entry in entries] == [
        ("images/0.png", "0.png", "07", "train"),
        ("images/1.png", "1.png", "7", "val"),
    ]


def test_manifest_row_without_split_inherits_split_of_patient(tmp_path):
    rows = "images/0.png,masks/0.png,a,train\nimages/1.png,masks/1.png,b,test\nimages/2.png,,b,\nimages/3.png,,c,"
    assert load_small_dataset(write_manifest(tmp_path, f"image,mask,patient,split\n{rows}")).unlabeled_indices == [3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,mask\nimages/0.png,masks/0.png", "no 'image' column"),
        ("image,mask,patient_id\nimages/0.png,masks/0.png,1", "'patient_id' but no 'patient'"),
        ("image,mask\nimages/0.png,masks/9.png", r"line 2.*masks/9\.png"),
        ("image,mask,split\nimages/0.png,masks/0.png,dev", "line 2.*'dev'"),
        ("image,mask\nimages/0.png,masks/0.png\nimages/0.png,", "line 3.*already on line 2"),
        ("image,mask,subject_id\nimages/0.png,masks/0.png,1", "'subject_id' but no 'patient'"),
        ("image,mask,fold\nimages/0.png,masks/0.png,Test", "'fold' but no 'split'"),
        ("image\nimages/0.png", "no labeled scan"),
        ("image,mask,split\nimages/0.png,masks/0.png,test\nimages/1.png,,train", "no labeled scan in its train"),
        (
            "image,mask,patient,split\nimages/0.png,masks/0.png,ann,train\nimages/1.png,,ann,test",
            r"'ann' is in train and test \(images/0.png, images/1.png\)",
        ),
    ],
)
def test_invalid_manifest_raises_descriptive_error(tmp_path, text, message):
    with pytest.raises(OctsegError, match=message):
        load_small_dataset(write_manifest(tmp_path, text))


def test_duplicate_scan_in_two_splits_is_rejected(tmp_path):
    path = write_manifest(tmp_path, "image,mask,split\nimages/0.png,masks/0.png,train\ncopy.tif,masks/1.png,test")
    save_image(tmp_path / "copy.tif", make_noise_image(0).astype(np.uint16) * 257)
    with pytest.raises(OctsegError, match=r"images/0.png \(train\) and copy.tif \(test\) have the same pixels"):
        load_small_dataset(path)


@pytest.mark.parametrize(
    ("corrupt_directory", "message"),
    [
        (
            lambda root: save_image(root / "masks/0.png", make_banded_mask([0, 1], (20, 48))),
            r"masks/0.png is 20x48 but .*0.png is 40x48",
        ),
        (lambda root: save_image(root / "masks/9.png", MASK), r"no image.*masks/9.png"),
        (lambda root: save_image(root / "images/0.jpg", make_noise_image(9)), r"0.jpg and .*0.png have the same name"),
        (lambda root: (root / "split.csv").write_text("image,mask\n"), r"contains manifests \(split.csv\)"),
        (lambda root: shutil.rmtree(root / "masks"), "no labeled scan"),
        (lambda root: shutil.rmtree(root / "images"), "no images/ directory"),
        (lambda root: save_image(root / "masks/0.png", MASK * 0), "nothing to segment"),
    ],
)
def test_invalid_directory_raises_descriptive_error(tmp_path, corrupt_directory, message):
    corrupt_directory(write_data_directory(tmp_path, [MASK]))
    with pytest.raises(OctsegError, match=message):
        load_small_dataset(tmp_path)


@pytest.mark.parametrize(
    ("name", "expected_counts"), [("kermany-lesions", (28, 232, 40, 99, 4)), ("mgu-layers", (8, 66, 24, 24, 11))]
)
def test_real_datasets_have_expected_split_and_class_counts(real_data, name, expected_counts):
    dataset = load_small_dataset(real_data / name / "10pct.csv")
    counts = (
        len(dataset.labeled_indices),
        len(dataset.unlabeled_indices),
        len(dataset.get_labeled_entries("val")),
        len(dataset.get_labeled_entries("test")),
        len(dataset.classes),
    )
    assert counts == expected_counts
