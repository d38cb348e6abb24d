"""Score the averaged weights on the validation scans, with the same code path as `evaluate`."""

import math

import numpy as np
import torch

from octseg.core.data.dataset import Dataset
from octseg.core.data.labels.labeled import read_labeled_scans
from octseg.core.data.scans.pixels import resize_labels
from octseg.core.evaluation.metrics import compute_mean_dice, compute_rates, count_confusion
from octseg.core.inference.model import Model
from octseg.core.method.losses import cross_entropy


def validate_model(model: Model, dataset: Dataset) -> dict[str, float]:
    """Return `val/dice`, `val/loss`, `val/dice/CLASS`, `val/dice_present` and `val/foreground`.

    Undefined metrics are omitted. The result is empty if `dataset` has no validation scans.
    """
    if not (entries := dataset.get_labeled_entries("val")):
        return {}
    confusion_counts, losses = [], []
    scans = read_labeled_scans(entries, dataset.classes, dataset.files)
    for scan, prediction in model.segment((scan, scan.pixels) for scan in scans):
        confusion_counts.append(count_confusion(scan.ground_truth, prediction.labels, len(dataset.classes)))
        labels = torch.tensor(
            resize_labels(scan.ground_truth, dataset.image_size), dtype=torch.long, device=prediction.logits.device
        )
        losses.append(cross_entropy(prediction.logits[None], labels[None]))
    total_counts = np.sum(confusion_counts, axis=0)
    metrics = {"val/dice": float(compute_mean_dice(total_counts)), "val/loss": torch.stack(losses).mean().item()}
    for name, dice in zip(dataset.classes.names[1:], compute_rates(total_counts)["dice"][1:].tolist(), strict=True):
        metrics[f"val/dice/{name}"] = dice
    true_positives, false_positives, false_negatives, _ = total_counts.T
    # Including a class that is absent from the validation labels would favor weights that never predict it.
    is_present = true_positives + false_negatives > 0
    metrics["val/dice_present"] = float(compute_mean_dice(total_counts * is_present[:, None]))
    metrics["val/foreground"] = float((true_positives + false_positives)[1:].sum() / max(1, total_counts[0].sum()))
    return {name: value for name, value in metrics.items() if not math.isnan(value)}
