import shutil

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import octseg
from octseg import OctsegError
from octseg.core.data.entries import Entry
from octseg.core.evaluation.metrics import compute_mean_dice, count_confusion
from octseg.core.evaluation.scores import ScanCounts, SplitCounts, summarize_counts
from octseg.testing.runs import train_tiny_model
from tests.helpers import make_banded_mask, make_noise_image, save_image, write_data_directory


def evaluate_banded_masks(directory, true_bands, predicted_bands):
    write_data_directory(directory / "data", [make_banded_mask(values) for values in true_bands])
    for index, values in enumerate(predicted_bands):
        save_image(directory / "grader" / f"{index}.png", make_banded_mask(values))
    return octseg.evaluate(predictions=directory / "grader", data=directory / "data")


def test_empty_missed_and_spurious_classes_are_counted_separately(tmp_path):
    true_bands, predicted_bands = [[0, 1, 1, 2], [0], [0, 0, 0, 1], [0]], [[0, 0, 1, 0], [0], [0], [0, 0, 0, 1]]
    evaluation = evaluate_banded_masks(tmp_path, true_bands, predicted_bands)
    class_1, class_2 = evaluation.classes
    assert (class_1.dice, class_1.per_scan["dice"]) == pytest.approx((2 / 5, (2 / 3 + 0 + 0) / 3))
    assert (class_1.empty, class_1.missed, class_1.spurious, class_1.hd95) == (1, 1, 1, 10)
    assert (class_2.dice, class_2.hd95, class_2.assd, class_2.missed, class_2.empty) == (0, None, None, 1, 3)
    assert evaluation.mean_dice == pytest.approx(0.2)
    assert evaluation.scans[1].classes["class 1"]["dice"] is None


def test_distances_use_mm_when_spacing_is_declared(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/dataset.toml").write_text("spacing = [0.12, 0.004, 0.012]")
    evaluation = evaluate_banded_masks(tmp_path, [[0, 1, 1, 0]], [[0, 0, 1, 0]])
    assert (evaluation.distance_unit, evaluation.classes[0].hd95) == ("mm", pytest.approx(0.04))
    assert evaluation.mean_dice_interval is None


def test_dice_interval_matches_scipy_bootstrap_over_patients():
    counts = np.random.default_rng(0).integers(1, 200, (15, 3, 4))
    scans = [ScanCounts(Entry("", None, patient=f"p{i % 15}"), counts[i % 15], np.ones((3, 2))) for i in range(90)]
    expected = stats.bootstrap(
        [np.arange(15)],
        lambda patient_indices: compute_mean_dice(counts[patient_indices].sum(0)),
        method="percentile",
        vectorized=False,
        rng=0,
    )
    evaluation = summarize_counts(SplitCounts(scans, "abc", [], "test", "px"))
    assert evaluation.groups == 15
    assert evaluation.mean_dice_interval == pytest.approx(tuple(expected.confidence_interval), abs=0.006)


def test_run_scores_equal_scores_of_its_prediction_files(trained_run, phantom_manifest, tmp_path):
    octseg.predict(trained_run, phantom_manifest.parent / "images", tmp_path, save_uncertainty=True)
    run_evaluation = octseg.evaluate(trained_run, phantom_manifest)
    file_evaluation = octseg.evaluate(predictions=tmp_path, data=phantom_manifest)
    assert run_evaluation.classes == file_evaluation.classes
    assert file_evaluation.confident is None
    (tmp_path / "012.png").unlink()
    with pytest.raises(OctsegError, match=r"no unique prediction.*012\.png"):
        octseg.evaluate(predictions=tmp_path, data=phantom_manifest)


def test_confident_score_equals_dice_on_pixels_below_entropy_threshold(trained_run, phantom_manifest):
    names = ["011.png", "012.png", "013.png"]
    scans, ground_truths = (
        [np.asarray(Image.open(phantom_manifest.parent / directory / name)) for name in names]
        for directory in ("images", "masks")
    )
    predictions = [prediction for _, prediction in octseg.load(trained_run).segment(enumerate(scans), "entropy")]
    is_confident = np.exp(-2 * np.log(7) * np.stack([prediction.uncertainty for prediction in predictions])) > 0.5
    predicted = np.stack([prediction.labels for prediction in predictions])
    expected = compute_mean_dice(count_confusion(np.stack(ground_truths)[is_confident], predicted[is_confident], 7))
    scores = octseg.evaluate(trained_run, phantom_manifest).confident
    assert 0 < is_confident.mean() < 1
    assert (scores.coverage, scores.mean_dice) == pytest.approx((is_confident.mean(), expected), abs=1e-3)


def test_evaluate_rejects_renamed_training_scans(trained_run, phantom_manifest, tmp_path):
    for directory in ("images", "masks"):
        (tmp_path / directory).mkdir()
        shutil.copy(phantom_manifest.parent / directory / "000.png", tmp_path / directory / "renamed.png")
    with pytest.raises(OctsegError, match=r"trained on 1 .*renamed\.png"):
        octseg.evaluate(trained_run, tmp_path)
    assert len(octseg.evaluate(trained_run, tmp_path, split="train").scans) == 1
    with pytest.raises(OctsegError, match="no labeled scan in a 'test' split"):
        octseg.evaluate(trained_run, tmp_path, split="test")


def test_sampled_validation_split_reproduces_val_dice(tmp_path):
    for index in range(6):
        save_image(tmp_path / f"data/images/p{index}/1.png", make_noise_image(index))
        save_image(tmp_path / f"data/masks/p{index}/1.png", make_banded_mask([0, 1]))
    finished_run = train_tiny_model(tmp_path / "data", tmp_path / "run")
    assert octseg.evaluate(finished_run, tmp_path / "data", split="val").mean_dice == finished_run.val_dice


def test_predictions_with_duplicate_names_are_matched_by_directory(tmp_path):
    for index, values in enumerate([[0, 1], [1, 0]]):
        save_image(tmp_path / f"data/images/p{index}/1.png", make_noise_image(index))
        for directory in ("data/masks", "grader"):
            save_image(tmp_path / directory / f"p{index}/1.png", make_banded_mask(values))
    assert octseg.evaluate(predictions=tmp_path / "grader", data=tmp_path / "data").mean_dice == 1
    shutil.rmtree(tmp_path / "grader/p1")
    with pytest.raises(OctsegError, match="no unique prediction"):
        octseg.evaluate(predictions=tmp_path / "grader", data=tmp_path / "data")
