"""`train`: lock the run directory, validate all inputs, and only then record, train and evaluate the run."""

import json
import logging
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from octseg.configs.settings import Settings
from octseg.configs.sources import SettingsTree
from octseg.core.data.dataset import Dataset
from octseg.core.data.phantom import write_phantoms
from octseg.core.inference.model import Model
from octseg.core.report.overlay import draw_overlay
from octseg.core.runs.checkpoint import Checkpoint, History, load_resume_checkpoint
from octseg.core.runs.directory import RunDirectory
from octseg.core.runs.lock import generate_default_paths, lock_run_directory
from octseg.core.runs.model_file import DAMAGED_MODEL_HINT
from octseg.core.runs.provenance import MACHINE_SETTINGS
from octseg.core.runs.summary import Run, read_summary
from octseg.core.runs.tensor_files import read_tensors
from octseg.core.runtime.device import select_hardware, translate_memory_errors
from octseg.core.runtime.distributed import World, init_world
from octseg.core.runtime.progress import ProgressCallback
from octseg.core.runtime.storage import WriteError, translate_write_errors, write_csv, write_text
from octseg.core.training.setup.job import TrainingJob, prepare_job
from octseg.core.training.setup.settings import collect_setting_sources, resolve_new_settings, resolve_resumed_settings
from octseg.core.training.trainer import Trainer
from octseg.core.workflows.evaluate import evaluate
from octseg.core.workflows.report import write_training_report
from octseg.errors import OctsegError, first_line

log = logging.getLogger("octseg")


def train(
    data: str | Path | None = None,
    *,
    method: str | None = None,
    backbone: str | None = None,
    uncertainty: str | None = None,
    out: str | Path | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    size: str | tuple[int, int] | None = None,
    batch: str | tuple[int, int] | None = None,
    labeled: str | int | None = None,
    seed: int | None = None,
    device: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: ProgressCallback = None,
) -> Run:
    """Train a model on `data`, a directory or a manifest. Without `data`, train on generated phantoms.

    The arguments are the options of `octseg train`; `settings` is its `--set`, as in `{"method.threshold": 0.2}`.
    """
    start_time = time.perf_counter()
    flags: dict[str, Any] = {"data": data, "method": method, "backbone": backbone, "uncertainty": uncertainty}
    flags |= {"steps": steps, "minutes": minutes, "size": size, "batch": batch}
    flags |= {"labeled": labeled, "seed": seed, "device": device}
    sources = collect_setting_sources(config, flags, settings or {})
    if resume and (overwrite or out is None):
        raise OctsegError("--resume needs --out with the run directory, and cannot be combined with --overwrite.")
    world = init_world()
    with _acquire_run_directory(out, sources, resume, world) as run_directory:
        if resume and run_directory.is_finished:
            return _load_finished_run(run_directory, sources, world)
        if resume and run_directory.contains_run:
            run_settings = resolve_resumed_settings(run_directory, sources)
            checkpoint = load_resume_checkpoint(run_directory, run_settings, world)
        elif resume and not any(sources):
            raise OctsegError(
                f"{out} contains no run to resume. If the run was killed during startup, repeat its original command."
            )
        else:
            run_settings, checkpoint = resolve_new_settings(sources), None
            run_directory.require_available(overwrite)
        hardware = select_hardware(run_settings.device, run_settings.precision, world)
        with (
            # Each change of the thread count would compile the networks again.
            hardware.thread_balancer if hardware.is_cpu and not run_settings.compile else nullcontext(),
            _provide_data_path(run_settings) as data_path,
            translate_memory_errors(partial(_format_memory_hint, run_directory)),
        ):
            job = prepare_job(run_settings, data_path, run_directory, checkpoint, hardware, start_time, progress)
            if world.is_rank_zero:
                _record_run(job, run_directory, checkpoint)
            _run_training(job, run_directory, checkpoint, progress if world.is_rank_zero else None)
        return read_summary(run_directory, world)


@contextmanager
def _acquire_run_directory(
    out: str | Path | None, sources: list[SettingsTree], resume: bool, world: World
) -> Iterator[RunDirectory]:
    """Lock the run directory on rank 0 and yield it. The other ranks wait until it is locked."""
    requested_path = None if out is None else Path(out).expanduser()
    paths = [requested_path] if requested_path else generate_default_paths(resolve_new_settings(sources).method.name)
    with lock_run_directory(paths, resume) if world.is_rank_zero else nullcontext() as locked_path:
        rank_zero_path = Path(world.broadcast_value(str(locked_path)))
        yield RunDirectory(requested_path or rank_zero_path)


def _load_finished_run(run_directory: RunDirectory, sources: list[SettingsTree], world: World) -> Run:
    """Return the summary of a finished run, after checking that its files are intact and that it matches `sources`."""
    resolve_resumed_settings(run_directory, sources)
    read_tensors(run_directory.model, DAMAGED_MODEL_HINT)
    run = read_summary(run_directory, world)
    if world.is_rank_zero:
        run_directory.remove_temporary_files()
    log.info("%s has already finished.", run_directory.path)
    return run


def _record_run(job: TrainingJob, run_directory: RunDirectory, checkpoint: Checkpoint | None) -> None:
    """Write the settings and the split. This is the first change to `run_directory`, after all settings checks."""
    if checkpoint is None:
        run_directory.require_data_outside_phantoms(
            file for entry in job.dataset.entries for file in (entry.image, entry.mask) if file
        )
        phantom_directory = job.phantom_manifest.parent if job.phantom_manifest else None
        run_directory.start_run(job.settings, job.dataset.build_split_table(), phantom_directory)
        return
    run_directory.update_settings(job.settings.model_dump(include=MACHINE_SETTINGS, exclude_none=True))
    if not run_directory.split.exists():
        write_csv(run_directory.split, job.dataset.build_split_table())


def _run_training(
    job: TrainingJob, run_directory: RunDirectory, checkpoint: Checkpoint | None, progress: ProgressCallback
) -> None:
    settings, hardware, world = job.settings, job.learner.hardware, job.learner.hardware.world
    process_suffix = f", {world.size} processes" if world.size > 1 else ""
    log.info(
        "Training %s on %s (%s) for %d steps, into %s.",
        settings.method.name,
        settings.backbone.name,
        f"{hardware.device}, {hardware.precision_name}{process_suffix}",
        settings.steps,
        run_directory.path,
    )
    try:
        history = Trainer(job, run_directory, progress).fit_model(checkpoint)
        if world.is_rank_zero:
            _finalize_run(run_directory, job.model, job.dataset, history, job.phantom_manifest)
    except WriteError as error:
        raise WriteError(f"{error} {run_directory.resume_hint}") from error


@contextmanager
def _provide_data_path(settings: Settings) -> Iterator[Path]:
    """Yield `settings.data`, or if it is None, the manifest of phantoms generated in a temporary directory."""
    if settings.data is not None:
        yield Path(settings.data)
        return
    log.info("No --data was given, so this is a demo on synthetic phantoms, not on real scans.")
    with ExitStack() as stack:
        with translate_write_errors("the phantoms to the temporary directory (set TMPDIR to change it)"):
            manifest = write_phantoms(Path(stack.enter_context(tempfile.TemporaryDirectory()), "phantoms"))
        yield manifest


def _format_memory_hint(run_directory: RunDirectory) -> str:
    resume_hint = f" Or free up memory. {run_directory.resume_hint}" if run_directory.checkpoint.exists() else ""
    return f"Train with a smaller --batch or --size.{resume_hint}"


def _finalize_run(
    run_directory: RunDirectory, model: Model, dataset: Dataset, history: History, phantom_manifest: Path | None
) -> None:
    """Write the overlay, the report and the summary, which marks the run as finished. Then delete the checkpoint."""
    overlay_split = "test" if phantom_manifest else "val"
    overlay_entries = dataset.get_labeled_entries(overlay_split) or dataset.get_labeled_entries("train")
    draw_overlay(model, overlay_entries, dataset.files, run_directory.overlay)
    saved_step = history.best_step or history.step
    val_dice = next(row.get("val/dice") for row in history.rows if row["step"] == saved_step)
    device = model.network.hardware.device.type
    test_dice = (
        evaluate(run_directory.path, phantom_manifest, device=device, confident=False).mean_dice
        if phantom_manifest
        else None
    )
    try:
        write_training_report(run_directory, dataset, saved_step, device)
    except WriteError:
        raise
    except Exception as error:  # a failed report must not fail the run
        log.warning("No report was written: %s Try again with octseg report.", first_line(error).rstrip(".") + ".")
    run = Run(run_directory.path, history.step, saved_step, None if val_dice is None else float(val_dice), test_dice)
    summary = asdict(run)
    del summary["path"]
    write_text(run_directory.summary, json.dumps(summary, indent=2))
    run_directory.remove_temporary_files()
