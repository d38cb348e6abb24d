"""Determine which classes of a group of masks are layers."""

import logging
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from octseg.core.data.labels.classes import IGNORE, ClassMap
from octseg.core.data.labels.label_schema import LabelSchema
from octseg.core.data.labels.layer_order import detect_layer_order
from octseg.core.data.sampling import select_evenly
from octseg.core.data.scans.pixels import Uint8Array
from octseg.core.measurement.inputs import MeasurementJob
from octseg.core.measurement.segmentation import Segmentation
from octseg.errors import OctsegError, join_truncated

log = logging.getLogger("octseg")
SAMPLED_FILES, SAMPLED_BSCANS, SAMPLED_ASCANS = 12, 5, 64
"""The sample size for layer detection: files per group, B-scans per file, and A-scans per B-scan."""
MIN_SINGLE_LAYER_FRACTION = 0.8
"""The fraction of labeled A-scans that must contain a class for it to be detected as the only layer."""


def build_label_schema(
    classes: ClassMap,
    declared_layers: Sequence[str],
    jobs: Sequence[MeasurementJob],
    read_segmentation: Callable[[MeasurementJob], Segmentation],
) -> LabelSchema:
    """Return a schema with `declared_layers` or, if there are none, with the layers detected in the masks of `jobs`.

    `layers = []` in `dataset.toml` disables the detection.
    """
    description = jobs[0].description
    if declared_layers or ("layers" in description.model_fields_set and not description.layers):
        return LabelSchema(classes=classes, layers=tuple(classes.get_class_indices(declared_layers, description)))
    samples: list[Uint8Array] = []
    for job in select_evenly(jobs, SAMPLED_FILES):
        with suppress(OctsegError):  # the error is reported when the job is measured
            samples += _sample_labels(job, read_segmentation(job), classes)
    layer_indices = _detect_layers(samples) if samples else []
    layer_names = [classes.names[index] for index in layer_indices]
    lesion_names = [name for index, name in enumerate(classes.names) if index and index not in layer_indices]
    log.info(
        "No layers are declared for %s. Detected layers: %s; detected lesions: %s. "
        "To override this, set 'layers' in a dataset.toml.",
        jobs[0].input_directory or join_truncated((job.path for job in jobs), 1, " "),
        join_truncated(layer_names, 16) or "none",
        join_truncated(lesion_names, 16) or "none",
    )
    return LabelSchema(classes=classes, layers=tuple(layer_indices))


def _sample_labels(job: MeasurementJob, segmentation: Segmentation, classes: ClassMap) -> Iterable[Uint8Array]:
    """Yield class indices for a sample of B-scans and A-scans. Skip a volume's empty B-scans: they may be unlabeled."""
    assert segmentation.labels
    bscan_count, _, width = segmentation.shape
    masks = [mask for _, mask in sorted(segmentation.labels.bscans.items()) if len(mask.counts) > 1 or bscan_count == 1]
    stride = max(1, width // SAMPLED_ASCANS)
    for mask in select_evenly(masks, SAMPLED_BSCANS):
        yield classes.to_class_indices(replace(mask, codes=mask.codes[:, ::stride]), job.path)


def _detect_layers(samples: list[Uint8Array]) -> list[int]:
    """Return the class indices of the layers, from top to bottom."""
    height = max(map(len, samples))
    labels = np.hstack(
        [np.pad(sample, ((0, height - len(sample)), (0, 0)), constant_values=IGNORE) for sample in samples]
    )
    if layer_indices := detect_layer_order(labels[None]):
        return layer_indices
    labeled_ascan_count = (labels != IGNORE).any(0).sum()
    ascan_counts = {
        index: (labels == index).any(0).sum() for index in np.unique(labels).tolist() if index not in (0, IGNORE)
    }
    if not ascan_counts:
        return []
    widest_class = sorted(ascan_counts, key=lambda index: ascan_counts[index])[-1]
    return [widest_class] if ascan_counts[widest_class] > MIN_SINGLE_LAYER_FRACTION * labeled_ascan_count else []
