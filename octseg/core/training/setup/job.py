"""Load the dataset, build the networks and resolve all unspecified settings, without modifying the run directory."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from octseg.configs.settings import Settings
from octseg.core.data.dataset import Dataset, load_dataset
from octseg.core.data.labels.statistics import MaskStatistics
from octseg.core.inference.model import Model, ModelCard
from octseg.core.networks.factory import disable_pretrained_weights
from octseg.core.runs.checkpoint import Checkpoint
from octseg.core.runs.directory import RunDirectory
from octseg.core.runs.provenance import (
    DataFingerprint,
    Provenance,
    compute_data_fingerprint,
    get_fixed_settings,
    require_same_data,
)
from octseg.core.runtime.device import Hardware
from octseg.core.runtime.distributed import World
from octseg.core.runtime.progress import ProgressCallback
from octseg.core.training.schedules import compute_stage_spans
from octseg.core.training.setup.budget import resolve_step_count
from octseg.core.training.setup.defaults import apply_shape_defaults, select_image_size
from octseg.core.training.step import Learner
from octseg.core.training.validation import validate_model
from octseg.core.transforms.flatten import OVERSAMPLING, Band, get_scan_size
from octseg.errors import OctsegError

log = logging.getLogger("octseg")


@dataclass(frozen=True)
class TrainingJob:
    """A run that is ready to train."""

    settings: Settings
    """The settings with all automatic defaults resolved."""
    dataset: Dataset
    learner: Learner
    model: Model
    """Wraps `learner.average` for prediction and saving."""
    provenance: Provenance
    phantom_manifest: Path | None
    """The manifest of the generated data in a demo run, otherwise None."""


def prepare_job(
    settings: Settings,
    data_path: Path,
    run_directory: RunDirectory,
    checkpoint: Checkpoint | None,
    hardware: Hardware,
    start_time: float,
    progress: ProgressCallback,
) -> TrainingJob:
    """Return the job for the dataset at `data_path`. `--minutes` counts from `start_time`, a `perf_counter` value."""
    flatten = settings.flatten is not False
    dataset, resolved_settings = _load_resized_dataset(settings, flatten, data_path, hardware, progress)
    band = _fit_band(dataset) if flatten else None
    if flatten and not band:
        if settings.flatten:
            raise OctsegError("flatten=true, but the labels extend far beyond the tissue. Use --set flatten=false.")
        log.info("The labels extend far beyond the tissue, so the scans are read again with flatten=false.")
        dataset, resolved_settings = _load_resized_dataset(settings, False, data_path, hardware, progress)
    settings = resolved_settings
    fingerprint = compute_data_fingerprint(dataset)
    if checkpoint:
        require_same_data(run_directory, checkpoint.provenance, dataset, fingerprint)
    _require_consistent_ranks(hardware.world, settings, fingerprint, checkpoint)

    learner = _build_learner(settings, dataset, band, hardware, load_pretrained=checkpoint is None)
    model = Model(learner.average, _build_model_card(learner, dataset))
    if checkpoint:
        checkpoint.require_matching_weights(learner.state_dict(), model.network.state_dict())

    # Validation is timed without layer ordering, which is much slower on an untrained network than later in the run.
    timing_model = Model(model.network, model.card.model_copy(update={"layers": None}))
    run_validation = partial(validate_model, timing_model, dataset)
    step_count = resolve_step_count(learner, dataset, run_validation, start_time, is_resumed=checkpoint is not None)
    settings = settings.model_copy(update={"steps": step_count})
    provenance = Provenance(settings=get_fixed_settings(settings), data=fingerprint)
    return TrainingJob(settings, dataset, learner, model, provenance, None if settings.data else data_path)


def _load_resized_dataset(
    settings: Settings, flatten: bool, data_path: Path, hardware: Hardware, progress: ProgressCallback
) -> tuple[Dataset, Settings]:
    """Return the dataset, and `settings` with `flatten` and with the size, crop and batch that suit it."""
    settings = settings.model_copy(update={"flatten": flatten})

    def select_scan_size(mask_statistics: Sequence[MaskStatistics]) -> tuple[int, int]:
        return get_scan_size(select_image_size(settings, hardware, mask_statistics), flatten)

    dataset = load_dataset(data_path, select_scan_size, settings.labeled, settings.seed, progress)
    height, width = dataset.image_size
    return dataset, apply_shape_defaults(settings, hardware, (height // OVERSAMPLING if flatten else height, width))


def _fit_band(dataset: Dataset) -> Band | None:
    """Fit the band to the labeled training scans. This runs on the CPU, so that a resumed run gets the same band."""
    return Band.from_labels(
        (torch.from_numpy(dataset.scans.get_bscans([index])[0]) / 255, torch.from_numpy(labels))
        for index, labels in zip(dataset.labeled_indices, dataset.labels, strict=True)
    )


def _require_consistent_ranks(
    world: World, settings: Settings, fingerprint: DataFingerprint, checkpoint: Checkpoint | None
) -> None:
    local_state = {
        "settings": settings.model_dump_json(exclude={"data", "device"}),
        "data": fingerprint.table,
        "checkpoint": checkpoint and checkpoint.history.step,
    }
    rank_states = world.all_gather(local_state)
    if differing_keys := sorted(
        {key for state in rank_states for key in local_state if state[key] != local_state[key]}
    ):
        raise OctsegError(
            f"The processes differ in their {' and '.join(differing_keys)}. "
            "Use the same command, the same data and a shared run directory on every machine."
        )


def _build_learner(
    settings: Settings, dataset: Dataset, band: Band | None, hardware: Hardware, load_pretrained: bool
) -> Learner:
    assert settings.batch
    learner = Learner(settings, torch.tensor(dataset.class_pixels), hardware, load_pretrained, band)
    uses_unlabeled = any(stage.unlabeled for stage in learner.method.stages)
    if uses_unlabeled and not settings.batch[1]:
        raise OctsegError(f"The method '{settings.method.name}' needs unlabeled scans in --batch, as in 6+6.")
    if uses_unlabeled and not dataset.unlabeled_indices:
        log.info("The dataset has no unlabeled scans, so the labeled scans are also used as unlabeled input.")
    if settings.steps:
        compute_stage_spans(learner.method.stages, settings.steps)  # raises if there are fewer steps than stages
    hardware.world.broadcast_tensors(learner.state_dict().values())
    return learner


def _build_model_card(learner: Learner, dataset: Dataset) -> ModelCard:
    settings = learner.settings
    assert settings.size
    return ModelCard(
        backbone=disable_pretrained_weights(settings.backbone),
        scales=learner.method.scales,
        size=settings.size,
        classes=dataset.classes,
        layers=dataset.layers,
        mirror=settings.mirror and settings.augment.flip,
        band=learner.band,
    )
