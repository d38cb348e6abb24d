"""Precision-recall, calibration and Dice against coverage, computed from histograms accumulated scan by scan."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.labels.classes import IGNORE
from octseg.core.data.scans.pixels import Uint8Array
from octseg.core.evaluation.bootstrap import nan_to_none
from octseg.core.evaluation.metrics import BoolArray, FloatArray, compute_mean_dice, divide_or_nan

PROBABILITY_BINS, CONFIDENCE_BINS = 1000, 10
UNCERTAINTY_BINS, UNCERTAINTY_DECADES = 4096, 8
"""The uncertainty bins are logarithmic, because most pixels have an uncertainty near 0."""


@dataclass(frozen=True)
class PrecisionRecall:
    """A precision-recall curve, ordered by decreasing threshold."""

    recall: FloatArray
    precision: FloatArray
    average_precision: float


@dataclass(frozen=True)
class Calibration:
    """Statistics per bin of the predicted class's probability, over foreground pixels of the truth or prediction."""

    confidence: FloatArray
    accuracy: FloatArray
    pixel_fraction: FloatArray
    error: float | None
    """ECE: the absolute difference between `confidence` and `accuracy`, weighted by `pixel_fraction`."""


@dataclass(frozen=True)
class Coverage:
    """Metrics on the `fraction` of the pixels with the lowest uncertainty."""

    fraction: float
    mean_dice: float | None
    foreground_fraction: float | None
    """The fraction of the ground-truth foreground pixels that is retained."""
    dropped_class_count: int
    """The number of classes that are excluded from `mean_dice` because no true or predicted pixel is retained."""


class Histograms:
    def __init__(self, class_count: int) -> None:
        self.class_count = class_count
        # Axis 1: negative pixels, positive pixels.
        self._probability_histogram = np.zeros((class_count, 2, PROBABILITY_BINS))
        # Axis 0: pixels, summed confidence, correct pixels.
        self._confidence_histogram = np.zeros((3, CONFIDENCE_BINS))
        # Axis 0: true positives, predicted pixels, ground-truth pixels.
        self._uncertainty_histogram = np.zeros((3, UNCERTAINTY_BINS, class_count))

    def add_scan(
        self, truth: Uint8Array, predicted: Uint8Array, probabilities: NDArray[Any], uncertainty: NDArray[Any]
    ) -> None:
        """Accumulate the pixels that are not ignored. `probabilities` has shape (C, H, W), the other arrays (H, W)."""
        valid = truth != IGNORE
        self._add_probabilities(truth, probabilities, valid)
        self._add_confidences(truth, predicted, probabilities, valid)
        self._add_uncertainties(truth, predicted, uncertainty, valid)

    def compute_precision_recall(self, class_index: int) -> PrecisionRecall | None:
        """Return the curve of `class_index`, or None if the class has no ground-truth pixel."""
        false_positives, true_positives = self._probability_histogram[class_index, :, ::-1].cumsum(1)
        if not true_positives[-1]:
            return None
        predicted_positives = false_positives + true_positives
        defined = predicted_positives > 0
        recall = true_positives[defined] / true_positives[-1]
        precision = true_positives[defined] / predicted_positives[defined]
        return PrecisionRecall(recall, precision, float(np.diff(recall, prepend=0) @ precision))

    def compute_calibration(self) -> Calibration:
        pixel_counts, confidence_sums, correct_counts = self._confidence_histogram
        return Calibration(
            confidence=divide_or_nan(confidence_sums, pixel_counts),
            accuracy=divide_or_nan(correct_counts, pixel_counts),
            pixel_fraction=divide_or_nan(pixel_counts, pixel_counts.sum()),
            error=nan_to_none(divide_or_nan(np.abs(confidence_sums - correct_counts).sum(), pixel_counts.sum())),
        )

    def compute_coverage(self, fraction: float) -> Coverage:
        """Return the metrics at coverage `fraction`. The bin that contains the cutoff is weighted proportionally."""
        pixel_counts = self._uncertainty_histogram[2].sum(1)
        preceding_counts = pixel_counts.cumsum() - pixel_counts
        weights = np.clip((fraction * pixel_counts.sum() - preceding_counts) / np.maximum(pixel_counts, 1), 0, 1)
        true_positives, predicted_counts, truth_counts = weights @ self._uncertainty_histogram
        _, predicted_totals, truth_totals = np.ones(UNCERTAINTY_BINS) @ self._uncertainty_histogram
        false_positives, false_negatives = predicted_counts - true_positives, truth_counts - true_positives
        confusion = np.stack([true_positives, false_positives, false_negatives, np.zeros_like(true_positives)], -1)
        is_dropped = (predicted_counts + truth_counts == 0) & (predicted_totals + truth_totals > 0)
        return Coverage(
            fraction,
            nan_to_none(compute_mean_dice(confusion)),
            nan_to_none(divide_or_nan(truth_counts[1:].sum(), truth_totals[1:].sum())),
            int(is_dropped[1:].sum()),
        )

    def _add_probabilities(self, truth: Uint8Array, probabilities: NDArray[Any], valid: BoolArray) -> None:
        for class_index in range(1, self.class_count):
            offsets = (truth == class_index) * np.int32(PROBABILITY_BINS)
            flat_indices = _to_bin_indices(probabilities[class_index], PROBABILITY_BINS) + offsets
            counts = np.bincount(flat_indices[valid], minlength=2 * PROBABILITY_BINS)
            self._probability_histogram[class_index] += counts.reshape(2, -1)

    def _add_confidences(
        self, truth: Uint8Array, predicted: Uint8Array, probabilities: NDArray[Any], valid: BoolArray
    ) -> None:
        rows, columns = np.nonzero(valid & ((truth > 0) | (predicted > 0)))
        class_indices = predicted[rows, columns]
        confidence, is_correct = probabilities[class_indices, rows, columns], class_indices == truth[rows, columns]
        bin_indices = _to_bin_indices(confidence, CONFIDENCE_BINS)
        self._confidence_histogram += [
            np.bincount(bin_indices, weights, CONFIDENCE_BINS) for weights in (None, confidence, is_correct)
        ]

    def _add_uncertainties(
        self, truth: Uint8Array, predicted: Uint8Array, uncertainty: NDArray[Any], valid: BoolArray
    ) -> None:
        log_scaled = 1 + np.log10(np.maximum(uncertainty, 10.0**-UNCERTAINTY_DECADES)) / UNCERTAINTY_DECADES
        offsets = _to_bin_indices(log_scaled, UNCERTAINTY_BINS) * self.class_count

        def count_pixels(labels: Uint8Array, mask: BoolArray) -> NDArray[np.intp]:
            counts = np.bincount((offsets + labels)[mask], minlength=UNCERTAINTY_BINS * self.class_count)
            return counts.reshape(UNCERTAINTY_BINS, -1)

        self._uncertainty_histogram += [
            count_pixels(truth, truth == predicted),
            count_pixels(predicted, valid),
            count_pixels(truth, valid),
        ]


def _to_bin_indices(values: NDArray[Any], bin_count: int) -> NDArray[np.int32]:
    """Map `values` in [0, 1] to `bin_count` bins of equal width."""
    return np.clip((values * bin_count).astype(np.int32), 0, bin_count - 1)
