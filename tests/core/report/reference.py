"""Reference implementations of the report's metrics, on raw pixels instead of histograms."""

import numpy as np


def compute_reference_coverage(truth, predicted, entropy, fraction):
    """Return the mean Dice and the foreground pixel count of the `fraction` of pixels with the lowest `entropy`."""
    retained = np.argsort(entropy)[: round(fraction * len(entropy))]
    truth, predicted = truth[retained], predicted[retained]
    masks = [(truth == class_index, predicted == class_index) for class_index in (set(truth) | set(predicted)) - {0}]
    return np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks]), (truth > 0).sum()
