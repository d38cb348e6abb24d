"""Compute the metrics, the histograms and the gallery in one pass over the sample."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from torch.nn import functional

from octseg.core.data.labels.labeled import LabeledScan
from octseg.core.evaluation.bootstrap import nan_to_none
from octseg.core.evaluation.counting import PredictionPair, count_pairs, segment_labeled_scans
from octseg.core.evaluation.metrics import compute_mean_dice
from octseg.core.evaluation.scores import Evaluation, summarize_counts
from octseg.core.inference.model import Model, Prediction
from octseg.core.report.gallery import GalleryItem, render_gallery_item, select_examples
from octseg.core.report.histograms import Histograms
from octseg.core.report.sample import MAX_EVALUATED_BSCANS, Sample
from octseg.core.runtime.progress import ProgressCallback


@dataclass(frozen=True)
class SampleResult:
    sample: Sample
    evaluation: Evaluation
    histograms: Histograms
    gallery: list[GalleryItem]
    predicts_only_background: bool


def evaluate_sample(model: Model, sample: Sample, progress: ProgressCallback = None) -> SampleResult:
    selection, histograms = sample.selection, Histograms(len(model.classes))
    cached_predictions: list[tuple[LabeledScan, Prediction]] = []

    def generate_pairs() -> Iterator[PredictionPair]:
        for scan, prediction in segment_labeled_scans(model, selection, compute_entropy=True):
            assert prediction.uncertainty is not None
            logits = functional.interpolate(prediction.logits[None], scan.ground_truth.shape, mode="bilinear")[0]
            histograms.add_scan(
                scan.ground_truth, prediction.labels, logits.softmax(0).cpu().numpy(), prediction.uncertainty
            )
            if len(cached_predictions) < MAX_EVALUATED_BSCANS:
                cached_predictions.append((scan, prediction))
            yield PredictionPair.from_prediction(scan, prediction)

    def get_prediction(index: int) -> tuple[LabeledScan, Prediction]:
        if index < len(cached_predictions):
            return cached_predictions[index]
        return next(
            segment_labeled_scans(model, replace(selection, entries=[selection.entries[index]]), compute_entropy=True)
        )

    counts = count_pairs(selection, generate_pairs(), progress)
    dice_scores = [nan_to_none(compute_mean_dice(scan.counts)) for scan in counts.scans]
    gallery = [
        render_gallery_item(rank, dice_scores[index], *get_prediction(index))
        for index, rank in select_examples(dice_scores).items()
    ]
    predicts_only_background = not any(scan.counts[1:, :2].any() for scan in counts.scans)
    return SampleResult(sample, summarize_counts(counts), histograms, gallery, predicts_only_background)
