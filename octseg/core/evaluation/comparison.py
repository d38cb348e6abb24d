"""Each arm's Dice, and its gain over the baseline, paired on the same bootstrap resamples of patients."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from octseg.core.evaluation.bootstrap import Bootstrap, Interval, compute_interval, nan_to_none
from octseg.core.evaluation.metrics import FloatArray, compute_mean_dice, compute_nanmean, compute_rates
from octseg.core.evaluation.scores import SplitCounts


@dataclass(frozen=True)
class Trial:
    """One finished run of a comparison. Every field except `counts` is a column of `runs.csv`."""

    arm: str
    labeled: str
    seed: int
    labeled_scans: int
    steps: int
    counts: SplitCounts
    shipped_step: int = 0
    baseline: str | None = None
    """The name of the baseline arm. None selects the first arm."""


@dataclass(frozen=True)
class Score:
    """A mean over the seeds. The intervals resample patients, so they exclude the variance between seeds (`spread`)."""

    dice: float | None
    interval: Interval
    spread: float | None
    """The standard deviation over the seeds."""
    gain: float | None
    gain_interval: Interval


@dataclass(frozen=True)
class ArmScores:
    arm: str
    labeled: str
    labeled_scans: int
    steps: int
    """The mean over the seeds."""
    mean: Score
    classes: dict[str, Score]


def compute_dice_table(trial: Trial, bootstrap: Bootstrap) -> FloatArray:
    """Return Dice scores of shape (1 + resamples, class). Column 0 is the mean Dice instead of the background's."""
    scans = trial.counts.scans
    totals = bootstrap.resample_sums(np.stack([scan.counts for scan in scans]), [scan.group_key for scan in scans])
    return np.column_stack([compute_mean_dice(totals), compute_rates(totals)["dice"][:, 1:]])


def score_arms(trials: Sequence[Trial], bootstrap: Bootstrap) -> list[ArmScores]:
    """Aggregate `trials` over the seeds. They must be sorted by `labeled`, then arm (baselines first), then seed."""
    arm_scores = []
    dice_by_arm: dict[tuple[str, str], FloatArray] = {}
    for (labeled, arm), group in groupby(trials, lambda trial: (trial.labeled, trial.arm)):
        arm_trials = list(group)
        dice = np.stack([compute_dice_table(trial, bootstrap) for trial in arm_trials])
        means = compute_nanmean(dice, 0)
        dice_by_arm[labeled, arm] = means
        gains = means - dice_by_arm[labeled, arm_trials[0].baseline or trials[0].arm]
        seed_deviations = dice[:, 0].std(0, ddof=1) if len(arm_trials) > 1 else np.full(dice.shape[2], np.nan)
        mean_score, *class_scores = (
            Score(
                nan_to_none(class_dice[0]),
                compute_interval(class_dice[1:]),
                nan_to_none(seed_deviation),
                nan_to_none(class_gain[0]),
                compute_interval(class_gain[1:]),
            )
            for class_dice, class_gain, seed_deviation in zip(means.T, gains.T, seed_deviations, strict=True)
        )
        scores_by_class = dict(zip(arm_trials[0].counts.class_names[1:], class_scores, strict=True))
        labeled_scans = round(np.mean([trial.labeled_scans for trial in arm_trials]))
        steps = round(np.mean([trial.steps for trial in arm_trials]))
        arm_scores.append(ArmScores(arm, labeled, labeled_scans, steps, mean_score, scores_by_class))
    return arm_scores
