import numpy as np
import pytest
import torch
from scipy import ndimage

from benchmarks.reference import import_monai_metrics
from octseg import IGNORE
from octseg.core.evaluation.metrics import compute_rates, compute_surface_distances, count_confusion


def make_random_labels(rng, shape):
    """Return a mask of four classes with smooth random regions."""
    return ndimage.gaussian_filter(rng.normal(size=(4, *shape)), (0, 3, 3)).argmax(0).astype(np.uint8)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(8))
def test_metrics_match_monai(seed):
    monai = import_monai_metrics()
    rng = np.random.default_rng(seed)
    shape, spacing = rng.integers(40, 70, 2), (1.0, 1.0) if seed % 2 else (0.4, 1.2)
    ground_truth, predicted = make_random_labels(rng, shape), make_random_labels(rng, shape)
    y, y_pred = (
        torch.tensor(labels[None, None] == np.arange(4)[:, None, None]) for labels in (ground_truth, predicted)
    )
    matrix = monai.get_confusion_matrix(y_pred.float(), y.float())
    expected = {
        name: monai.compute_confusion_matrix_metric(name, matrix) for name in ("accuracy", "sensitivity", "specificity")
    }
    expected |= {"dice": monai.compute_dice(y_pred, y), "iou": monai.compute_iou(y_pred, y)}
    for name, values in compute_rates(count_confusion(ground_truth, predicted, 4)).items():
        np.testing.assert_allclose(values, expected[name][0], rtol=1e-5, err_msg=name)
    hd95, assd = compute_surface_distances(ground_truth, predicted, 4, spacing)[1:].T
    np.testing.assert_allclose(
        hd95, monai.compute_hausdorff_distance(y_pred, y, percentile=95, spacing=spacing)[0], rtol=1e-5
    )
    np.testing.assert_allclose(
        assd, monai.compute_average_surface_distance(y_pred, y, symmetric=True, spacing=spacing)[0], rtol=1e-5
    )


def test_metrics_are_invariant_to_predictions_on_ignored_pixels():
    rng = np.random.default_rng(0)
    ground_truth, predicted = make_random_labels(rng, (50, 60)), make_random_labels(rng, (50, 60))
    ground_truth[:, 40:] = IGNORE
    modified = np.where(ground_truth == IGNORE, 2, predicted)
    np.testing.assert_array_equal(
        count_confusion(ground_truth, predicted, 4), count_confusion(ground_truth[:, :40], modified[:, :40], 4)
    )
    np.testing.assert_array_equal(
        compute_surface_distances(ground_truth, predicted, 4), compute_surface_distances(ground_truth, modified, 4)
    )
