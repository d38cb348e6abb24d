import numpy as np
import pytest
from PIL import Image

import octseg
from octseg.core.data.dataset import load_dataset
from octseg.core.inference.active_learning import select_candidates
from octseg.testing.runs import train_tiny_model
from tests.helpers import make_banded_mask, make_noise_image, read_rows, save_image
from tests.plugins.readers import builders


def test_selection_prefers_uncertain_and_novel_candidates():
    features = np.array([[1, 0, 0], [1, 0.01, 0], [0, 1, 0], [0, 0, 1], [-1, 0, 0]], np.float32)
    uncertainties, labeled_features = np.array([0.9, 0.8, 0.1, 1.0, 0.3], np.float32), features[3:4]
    for group_ids, expected in (([0, 1, 2, 3, 4], [0, 4, 2, 1, 3]), ([0, 0, 1, 1, 0], [0, 2])):
        selected = select_candidates(
            features, uncertainties, labeled_features, np.array(group_ids), count=9, group_limit=1
        )
        assert [index for index, _ in selected] == expected


def test_drafts_match_predictions_and_load_from_manifest(trained_run, phantom_manifest, tmp_path):
    result = octseg.suggest(trained_run, phantom_manifest, 3, tmp_path / "next")
    rows, model = read_rows(tmp_path / "next/suggestions.csv"), octseg.load(trained_run)
    assert {row["scan"] for row in rows} < {f"./images/00{index}.png" for index in range(4, 9)}
    for row in rows:
        scan = np.asarray(Image.open(phantom_manifest.parent / row["scan"]))
        np.testing.assert_array_equal(Image.open(tmp_path / "next" / row["draft"]), model.predict(scan))
    corrected = save_image(tmp_path / "next" / rows[0]["draft"], make_banded_mask([0, 5], (48, 72)))
    dataset = load_dataset(result.manifest, lambda _: (48, 72))
    assert (len(dataset.labeled_indices), len(dataset.unlabeled_indices), len(dataset.get_labeled_entries("test"))) == (
        7,
        2,
        3,
    )
    assert dataset.classes.names == model.classes.names
    np.testing.assert_array_equal(dataset.labels[4], Image.open(corrected))
    with pytest.raises(octseg.OctsegError, match="not empty"):
        octseg.suggest(trained_run, phantom_manifest, 3, tmp_path / "next")


def test_suggest_applies_patient_limit_and_excludes_validation_patients(tmp_path):
    (tmp_path / "data/images").mkdir(parents=True)
    for index in range(5):
        builders.write_dicom(
            tmp_path / f"data/images/{index}.dcm", builders.make_volume((6, 40, 48), seed=index), f"secret{index}"
        )
        save_image(tmp_path / f"data/masks/{index}/1.png", make_banded_mask([0, 255]))
    run = train_tiny_model(tmp_path / "data", tmp_path / "run")
    [held_out] = {
        row["image"][2:].partition("#")[0] for row in read_rows(run.path / "split.csv") if row["split"] == "val"
    }
    result = octseg.suggest(run, tmp_path / "data", 20, tmp_path / "next", per_patient=2)
    volumes = [suggestion.entry.name.partition("#")[0] for suggestion in result.scans]
    assert sorted(volumes) == sorted(2 * list({f"images/{index}.dcm" for index in range(5)} - {held_out}))
    assert 1 not in {suggestion.entry.bscan for suggestion in result.scans}
    findings = octseg.check(result.manifest)
    assert (findings.problems, findings.labeled, sum(split.groups for split in findings.splits.values())) == ([], 13, 5)
    assert {row["image"] for row in read_rows(result.manifest) if row["split"] == "val"} == {f"../data/{held_out}"}
    assert "secret" not in result.manifest.read_text()


def test_suggest_segments_only_candidates_and_drafts(trained_run, phantom_manifest, tmp_path, monkeypatch):
    original_segment, predictions = octseg.Model.segment, []

    def record_predictions(*arguments):
        for pair in original_segment(*arguments):
            predictions.append(pair)
            yield pair

    monkeypatch.setattr(octseg.Model, "segment", record_predictions)
    octseg.suggest(trained_run, phantom_manifest, 2, tmp_path)
    assert len(predictions) == 5 + 2


def test_suggest_accepts_directory_without_labels(trained_run, tmp_path):
    for index in range(4):
        save_image(tmp_path / f"new/{index}.png", make_noise_image(index % 3))
    result = octseg.suggest(trained_run, tmp_path / "new", 9, tmp_path / "next")
    assert (len(result.scans), octseg.check(result.manifest).labeled) == (3, 3)
