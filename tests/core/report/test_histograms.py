import numpy as np
import pytest

from octseg import IGNORE
from octseg.core.report.histograms import Histograms
from tests.core.report.reference import compute_reference_coverage


@pytest.fixture(scope="module")
def histograms_and_pixels():
    """The histograms of three scans, and their non-ignored pixels in float64. Class 3 has no ground-truth pixel."""
    rng, histograms = np.random.default_rng(0), Histograms(4)
    truth = rng.choice(3, (3, 90, 110), p=[0.8, 0.15, 0.05]).astype(np.uint8)
    logits = 1.5 * rng.normal(size=(3, 4, 90, 110)) + 3 * (truth[:, None] == np.arange(4)[:, None, None])
    probabilities = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    predicted, entropy = logits.argmax(1).astype(np.uint8), -(probabilities * np.log(probabilities)).sum(1) / np.log(4)
    truth[:, :10] = IGNORE
    for scan in zip(truth, predicted, probabilities.astype(np.float32), entropy.astype(np.float32), strict=True):
        histograms.add_scan(*scan)
    valid = truth != IGNORE
    return histograms, truth[valid], predicted[valid], np.moveaxis(probabilities, 1, -1)[valid], entropy[valid]


def test_precision_recall_matches_raw_pixels(histograms_and_pixels):
    histograms, truth, _, probabilities, _ = histograms_and_pixels
    for class_index in (1, 2):
        is_positive = (truth == class_index)[np.argsort(-probabilities[:, class_index])]
        true_positives = is_positive.cumsum()
        precision, recall = true_positives / np.arange(1, len(is_positive) + 1), true_positives / is_positive.sum()
        curve = histograms.compute_precision_recall(class_index)
        assert curve.average_precision == pytest.approx(precision[is_positive].mean(), abs=1e-3)
        for threshold in (0.1, 0.5, 0.9):
            last_index = (probabilities[:, class_index] >= threshold).sum() - 1
            assert np.hypot(curve.recall - recall[last_index], curve.precision - precision[last_index]).min() < 1e-9
    assert histograms.compute_precision_recall(3) is None


def test_calibration_matches_raw_pixels_excluding_true_background(histograms_and_pixels):
    histograms, truth, predicted, probabilities, _ = histograms_and_pixels
    foreground = (truth > 0) | (predicted > 0)
    confidence, is_correct = probabilities.max(1)[foreground], (truth == predicted)[foreground]
    bin_masks = [np.floor(confidence * 10) == bin_index for bin_index in range(2, 10)]
    calibration = histograms.compute_calibration()
    assert calibration.accuracy[2:] == pytest.approx([is_correct[mask].mean() for mask in bin_masks])
    assert calibration.confidence[2:] == pytest.approx([confidence[mask].mean() for mask in bin_masks])
    expected_error = sum(mask.mean() * abs(is_correct[mask].mean() - confidence[mask].mean()) for mask in bin_masks)
    assert calibration.error == pytest.approx(expected_error)


@pytest.mark.parametrize("fraction", [1, 0.95, 0.7, 0.5])
def test_coverage_matches_raw_pixels(histograms_and_pixels, fraction):
    histograms, truth, predicted, _, entropy = histograms_and_pixels
    expected_dice, foreground_count = compute_reference_coverage(truth, predicted, entropy, fraction)
    coverage = histograms.compute_coverage(fraction)
    assert coverage.mean_dice == pytest.approx(expected_dice, abs=1e-3)
    assert coverage.foreground_fraction == pytest.approx(foreground_count / (truth > 0).sum(), abs=2e-3)
