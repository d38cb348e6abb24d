"""Discovery of common directory layouts, manifest paths and dataset descriptions."""

import json
import unicodedata

import nibabel
import numpy as np
import pytest

import octseg
from octseg.core.data.index.dataset_index import read_dataset_index
from tests.helpers import make_banded_mask, make_noise_image, save_image, write_data_directory

MASK = make_banded_mask([0, 1])


def write_layout(root, *names):
    """Write an image under `root` for each of `names`. A trailing `!` marks a mask."""
    for seed, name in enumerate(names):
        save_image(root / name.rstrip("!"), MASK if name.endswith("!") else make_noise_image(seed))
    return root


def read_masks_by_image(path):
    root = path if path.is_dir() else path.parent
    entries = read_dataset_index(path).entries
    return {entry.name: entry.mask and entry.mask.relative_to(root).as_posix() for entry in entries}


@pytest.mark.parametrize(
    ("image", "mask", "unlabeled"),
    [
        ("img/a.png", "labels/a.png", "img/b.png"),
        ("Images/a.JPG", "Ground Truth/A.png", "Images/b.png"),
        ("images/a.png", "masks/a_mask.png", "images/b.png"),
        ("images/a.png", "masks/mask-a.png", "images/b.png"),
        ("images/a.png", "masks/a.png.png", "images/b.png"),
        ("images/image_1.png", "masks/mask_1.png", "images/image_2.png"),
        ("images/a.png", "images/a_mask.png", "images/b.png"),
        ("a.png", "a_seg.png", "b.png"),
        ("p1/oct.png", "p1/reference.png", "p2/oct.png"),
        ("p1/images/1.png", "p1/masks/1.png", "p2/images/1.png"),
        ("labeled/images/a.png", "labeled/masks/a.png", "unlabeled/b.png"),
        ("images/a.png", "masks/a.png", "unlabeled/b.png"),
        ("images/é.png", unicodedata.normalize("NFD", "masks/é.png"), "images/b.png"),
    ],
)
def test_masks_are_paired_with_scans_by_name(tmp_path, image, mask, unlabeled):
    write_layout(tmp_path, image, f"{mask}!", unlabeled)
    for unrelated_name in ("Thumbs.db", "._a.png", ".DS_Store", "notes.txt", "desktop.ini"):
        for directory in (tmp_path, (tmp_path / image).parent, (tmp_path / mask).parent):
            (directory / unrelated_name).write_text("unrelated")
    assert read_masks_by_image(tmp_path) == {image: mask, unlabeled: None}


@pytest.mark.parametrize(
    "template",
    ["{split}/{kind}/a.png", "{kind}/{split}/a.png", "{split}_{kind}/a.png", "study/{split}_set/{kind}/a.png"],
)
def test_splits_are_detected_in_any_nesting_order(tmp_path, template):
    splits = {"Train": "train", "valid": "val", "test": "test"}
    names = [
        template.format(split=name, kind=kind) + "!" * (kind == "masks")
        for name in splits
        for kind in ("images", "masks")
    ]
    entries = read_dataset_index(write_layout(tmp_path, *names)).entries
    actual = {entry.name: (entry.split, bool(entry.mask), entry.patient) for entry in entries}
    assert actual == {template.format(split=name, kind="images"): (split, True, None) for name, split in splits.items()}


def test_images_and_masks_take_precedence_over_sibling_directories(tmp_path):
    write_layout(tmp_path, "images/a.png", "masks/a.png!", "labels/a.png!", "scans/b.png", "predictions/a.png!")
    assert read_masks_by_image(tmp_path) == {"images/a.png": "masks/a.png"}
    (tmp_path / "masks").rename(tmp_path / "gt")
    with pytest.raises(octseg.OctsegError, match=r"gt, labels\. Rename"):
        read_dataset_index(tmp_path)


@pytest.mark.parametrize(
    "labels", [{"background": 0, "fluid": 1, "ignore": 2}, {"0": "background", "1": "fluid", "2": "ignore"}]
)
def test_nnunet_raw_layout_is_supported(tmp_path, labels):
    for seed, name in enumerate(
        ["imagesTr/c1_0000", "imagesTr/c2_0000", "imagesTs/c3_0000", "labelsTr/c1", "labelsTr/c2"]
    ):
        voxels = np.stack(
            [make_noise_image(seed), make_noise_image(9 + seed)]
            if "images" in name
            else [make_banded_mask([0, 1, 2]), MASK * 0]
        )
        (tmp_path / name).parent.mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(voxels.T, np.eye(4)), tmp_path / f"{name}.nii.gz")
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": labels, "file_ending": ".nii.gz"}))
    findings = octseg.check(tmp_path)
    assert (findings.problems, findings.labeled, findings.unlabeled, findings.ignore) == ([], 4, 0, (2,))
    assert [statistics.name for statistics in findings.classes] == ["background", "fluid"]


@pytest.mark.parametrize(
    "raw_path",
    ["C:\\Users\\x\\study\\images\\é 1.png", ".\\IMAGES\\É 1.PNG", unicodedata.normalize("NFD", "images/é 1.png")],
)
def test_manifest_resolves_paths_from_other_operating_systems(tmp_path, raw_path):
    write_layout(tmp_path, "images/é 1.png", "masks/1.png!")
    (tmp_path / "m.csv").write_text(f"sep=;\r\nImage;Mask;Patient\r\n{raw_path};masks\\1.png;007\r\n", "utf-8-sig")
    [entry] = read_dataset_index(tmp_path / "m.csv").entries
    assert (entry.image, entry.patient) == (tmp_path / "images/é 1.png", "007")


@pytest.mark.parametrize("name", ["dataset.toml", "Dataset.TOML", "dataset.toml.txt"])
def test_description_accepts_file_name_variants_and_misplaced_keys(tmp_path, name):
    write_data_directory(tmp_path, [make_banded_mask([0, 1, 2, 9])])
    text = '[Classes]\r\nbackground = 0\r\n"rétine" = 1\r\nRPE = 2\r\nIgnore = 9\r\nlayers = ["rétine", "RPE"]\r\n'
    (tmp_path / name).write_text(text, "utf-8-sig")
    findings = octseg.check(tmp_path)
    assert [statistics.name for statistics in findings.classes] == ["background", "rétine", "RPE"]
    assert (findings.ignore, findings.layers) == ((9,), ("rétine", "RPE"))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.png", "a_mask.png!", "b.png", "b_mask2.png!"], "named like masks"),
        (
            [
                f"{month}/{kind}/A/1.png" + "!" * (kind == "masks")
                for month in ("may", "june")
                for kind in ("images", "masks")
            ],
            "unclear",
        ),
    ],
)
def test_ambiguous_layout_is_rejected(tmp_path, names, message):
    assert message in octseg.check(write_layout(tmp_path, *names)).problems[0]


def test_directory_with_nested_non_utf8_manifest_is_rejected(tmp_path):
    write_layout(tmp_path, "study/images/a.png", "study/masks/a.png!")
    (tmp_path / "study/m.csv").write_text("image,note\nimages/a.png,é", "cp1252")
    assert "contains manifests" in octseg.check(tmp_path).problems[0]


def test_unresolvable_paths_are_reported_as_problems(tmp_path):
    write_layout(tmp_path, "images/a.png", "masks/a.png!")
    (tmp_path / "images/b.png").symlink_to(tmp_path / "missing.png")
    assert ["b.png" in problem for problem in octseg.check(tmp_path).problems] == [True]
    (tmp_path / "m.csv").write_text(f"image,mask\nD:/s/images/a.png,D:/s/other/masks/a.png\n{'é' * 300},", "utf-8")
    assert ["there is no file" in problem for problem in octseg.check(tmp_path / "m.csv").problems] == [True, True]


def test_description_accepts_class_named_layers(tmp_path):
    (write_data_directory(tmp_path, [MASK]) / "dataset.toml").write_text("[classes]\nbackground = 0\nlayers = 1")
    assert read_dataset_index(tmp_path).classes.names == ("background", "layers")


def test_nested_test_directory_is_not_used_for_training(tmp_path):
    write_layout(tmp_path, "images/AMD/train/a.png", "masks/AMD/train/a.png!", "images/AMD/test/b.png")
    assert "'AMD' is in test and train" in octseg.check(tmp_path).problems[0]


def test_unlabeled_patient_directories_are_allowed_next_to_splits(tmp_path):
    write_layout(tmp_path, "images/train/a.png", "masks/train/a.png!", "images/val/b.png", "unlabeled/p7/c.png")
    findings = octseg.check(tmp_path)
    assert (findings.problems, findings.unlabeled) == ([], 1)
