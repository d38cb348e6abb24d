"""The training loop: stages, logging, validation, early stopping and checkpoints."""

import logging
import math
import time

import torch
from torch import Tensor

from octseg.core.method.types import Stage
from octseg.core.runs.checkpoint import Checkpoint, History, MetricsRow
from octseg.core.runs.directory import RunDirectory
from octseg.core.runs.tensorboard_log import TensorBoardLog
from octseg.core.runtime.progress import Progress, ProgressCallback
from octseg.core.runtime.signals import catch_signals
from octseg.core.runtime.storage import write_csv
from octseg.core.training.schedules import compute_stage_spans
from octseg.core.training.setup.defaults import get_validation_interval
from octseg.core.training.setup.job import TrainingJob
from octseg.core.training.stage import StageRunner
from octseg.core.training.validation import validate_model
from octseg.errors import Interrupted, OctsegError

log = logging.getLogger("octseg")
LOG_INTERVAL_STEPS = 10
CHECKPOINT_SECONDS = 60.0
SELECTION_METRICS = {"dice": ("val/dice_present", 1), "loss": ("val/loss", -1)}
"""Maps each `validation.metric` to the name of the logged metric and the sign that makes higher values better."""


class Trainer:
    def __init__(self, job: TrainingJob, run_directory: RunDirectory, progress: ProgressCallback) -> None:
        assert job.settings.steps
        self.learner, self.model, self.dataset = job.learner, job.model, job.dataset
        self.step_count = job.settings.steps
        self.provenance, self.run_directory, self.progress = job.provenance, run_directory, progress
        self.stage_spans = compute_stage_spans(job.learner.method.stages, self.step_count)
        self.world = job.learner.hardware.world
        self.history = History.create_empty(self.world.size)
        self.best_weights: dict[str, Tensor] = {}
        self._tensorboard = TensorBoardLog(run_directory.tensorboard)
        self._metric_sums: dict[str, Tensor] = {}
        self._progress_metrics: dict[str, float] = {}
        self._logged_warnings: set[str] = set()
        self._next_checkpoint_time = time.monotonic() + CHECKPOINT_SECONDS

    def fit_model(self, checkpoint: Checkpoint | None = None) -> History:
        """Train until the last step or an early stop, load the best weights into `job.model`, and save them."""
        if checkpoint:
            self.history, self.best_weights = checkpoint.history, checkpoint.best
            self.learner.load_state_dict(checkpoint.learner)
        with catch_signals() as signals, self.learner.hardware.fork_rng(0), self._tensorboard:
            for stage, span in zip(self.learner.method.stages, self.stage_spans, strict=True):
                if self.history.step >= span.stop:
                    continue
                runner = StageRunner(self.learner, self.dataset, stage, span)
                if checkpoint and checkpoint.history.step > span.start:
                    self._restore_stage_state(runner, checkpoint)
                checkpoint = None
                self._run_stage(runner, signals)
        self._require_finite_weights()
        if self.world.is_rank_zero:
            self._save_final_model()
        return self.history

    def _restore_stage_state(self, runner: StageRunner, checkpoint: Checkpoint) -> None:
        checkpoint.require_matching_moments(runner.optimizer.all_parameters)
        self.learner.load_state_dict(checkpoint.learner)  # reverts the weight copies made by `Learner.begin_stage`
        runner.optimizer.load_moments(checkpoint.moments)
        device = self.learner.hardware.device
        self._metric_sums = {name: torch.tensor(total, device=device) for name, total in self.history.sums.items()}

    def _run_stage(self, runner: StageRunner, signals: list[int]) -> None:
        history, max_without_improvement = self.history, self.learner.settings.validation.patience
        while history.step < runner.span.stop:
            self._run_step(runner)
            signal_number, should_stop_early, is_checkpoint_due = self.world.all_reduce_max(
                max(signals, default=0),
                self.world.is_rank_zero and 0 < max_without_improvement <= history.misses,
                self.world.is_rank_zero and time.monotonic() > self._next_checkpoint_time,
            )
            if should_stop_early:
                log.info(
                    "Stopping early at step %d: no improvement in validation.patience=%d validations.",
                    history.step,
                    max_without_improvement,
                )
                return
            if history.step == self.step_count:
                return
            if signal_number or is_checkpoint_due:
                self._save_checkpoint(runner)
            if signal_number:
                self.world.all_gather("saved")  # a barrier: torchrun kills every rank as soon as one exits
                raise Interrupted(f"Stopped after step {history.step}. {self.run_directory.resume_hint}", signal_number)

    def _run_step(self, runner: StageRunner) -> None:
        """Train one step, then log and validate if the step is at their interval."""
        for name, value in runner.run_step(self.history.step).items():
            self._metric_sums[name] = self._metric_sums.get(name, 0) + value
        self.history.step += 1
        step = self.history.step
        validation_interval = get_validation_interval(self.learner.settings, self.step_count)
        should_validate = step % validation_interval == 0 or step == runner.span.stop
        if should_validate or step % LOG_INTERVAL_STEPS == 0:
            row = self._append_metrics_row(runner)
            if self.world.is_rank_zero:
                if should_validate:
                    self._run_validation(row, runner.stage)
                self._tensorboard.write_row(step, row)
        if self.progress:
            self.progress(Progress("Training", step, self.step_count, dict(self._progress_metrics)))

    def _append_metrics_row(self, runner: StageRunner) -> MetricsRow:
        """Append and return the mean metrics since the last row. Between checkpoints, this is the only device read."""
        history = self.history
        steps_since_last_row = history.step - (int(history.rows[-1]["step"]) if history.rows else 0)
        means = {name: total / steps_since_last_row for name, total in self._read_metric_sums().items()}
        self._metric_sums = {}
        history.rows.append({"step": history.step, "stage": runner.stage.name, **means})
        self._progress_metrics |= {name: means[name] for name in ("loss", "kept") if name in means}
        if means.get("kept") == 0 and history.step - runner.span.start > len(runner.span) / 4:
            self._warn_once(
                "The unsupervised loss keeps no pixels (kept=0), so the unlabeled scans currently have no effect."
            )
        return history.rows[-1]

    def _read_metric_sums(self) -> dict[str, float]:
        self.world.synchronize_devices(self.learner.hardware.device)
        sums = {name: total.item() for name, total in self._metric_sums.items()}
        if not math.isfinite(sums.get("loss", 0)):
            raise self._create_divergence_error()
        return sums

    def _run_validation(self, row: MetricsRow, stage: Stage) -> None:
        metrics = validate_model(self.model, self.dataset)
        row |= metrics
        if "val/dice" in metrics:
            self._progress_metrics["dice"] = metrics["val/dice"]
        if metrics.get("val/foreground") == 0 and self.history.step > self.step_count / 4:
            self._warn_once(
                "The model predicts only background on the validation scans. It may need more steps or labels."
            )
        metric_name, sign = SELECTION_METRICS[self.learner.settings.validation.metric]
        if metric_name in metrics:
            self._update_best_weights(sign * metrics[metric_name], stage)

    def _update_best_weights(self, score: float, stage: Stage) -> None:
        """Store the current weights if `score` is the best so far.

        Any stage that trains the last stage's network is eligible. Only the last stage counts toward early stopping.
        """
        history, last_stage = self.history, self.learner.method.stages[-1]
        if stage.trains[0] != last_stage.trains[0]:
            return
        # A tie counts as an improvement, so that an initial plateau at Dice 0 does not trigger early stopping.
        if history.best_score is None or score >= history.best_score:
            history.best_score, history.best_step, history.misses = score, history.step, 0
            self.best_weights = {
                name: tensor.to("cpu", copy=True) for name, tensor in self.model.network.state_dict().items()
            }
        elif stage is last_stage:
            history.misses += 1

    def _save_checkpoint(self, runner: StageRunner) -> None:
        self.history.sums, start_time = self._read_metric_sums(), time.monotonic()
        if not self.world.is_rank_zero:
            return
        self._require_finite_weights()
        state, moments = self.learner.state_dict(), runner.optimizer.get_moments()
        Checkpoint(
            self.run_directory.checkpoint, self.history, self.provenance, state, moments, self.best_weights
        ).write_file()
        self._write_results()
        # A slow save lengthens the interval, so that saving takes at most 1/30 of the time.
        self._next_checkpoint_time = time.monotonic() + CHECKPOINT_SECONDS * max(1, (time.monotonic() - start_time) / 2)

    def _save_final_model(self) -> None:
        if 0 < (best_step := self.history.best_step) <= self.stage_spans[-1].start:
            log.info("The last stage did not improve the validation score. Saving the weights of step %d.", best_step)
        if self.best_weights:
            self.model.network.load_state_dict(self.best_weights)
        self._write_results()

    def _write_results(self) -> None:
        self.model.save_weights(self.run_directory.model, self.best_weights)
        write_csv(self.run_directory.metrics, self.history.rows)

    def _require_finite_weights(self) -> None:
        if not torch.stack([tensor.isfinite().all() for tensor in self.learner.state_dict().values()]).all():
            raise self._create_divergence_error()

    def _create_divergence_error(self) -> OctsegError:
        checkpoint_hint = " The last valid checkpoint is kept." if self.run_directory.checkpoint.exists() else ""
        return OctsegError(
            f"The loss became non-finite by step {self.history.step}.{checkpoint_hint} "
            "Train again with a lower --set optimizer.lr, or with --set precision=float32."
        )

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            log.warning(message)
