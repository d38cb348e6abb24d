"""`compare`: train or resume one run per arm, label budget and seed, and score all runs on the same split."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from octseg.core.data.entries import SPLITS
from octseg.core.data.index.dataset_index import read_dataset_index
from octseg.core.evaluation import comparison_outputs
from octseg.core.evaluation.bootstrap import Bootstrap
from octseg.core.evaluation.comparison import ArmScores, Trial, score_arms
from octseg.core.runtime.distributed import init_world
from octseg.core.runtime.progress import ProgressCallback
from octseg.core.runtime.storage import PathLike, write_text
from octseg.core.workflows.compare.plan import ComparisonPlan, build_plan
from octseg.core.workflows.compare.runner import TrialRunner
from octseg.errors import OctsegError, join_truncated

log = logging.getLogger("octseg")
RESULT_FILE_NAMES = ("runs.csv", "summary.csv", "table.md", "dice.png")


@dataclass(frozen=True)
class Comparison:
    path: Path
    split: str
    arms: list[ArmScores]
    """Ordered by `labeled`, and then by arm with the baseline first."""
    table: str
    """`arms` as a Markdown table."""


def compare(
    data: PathLike | None = None,
    *,
    out: PathLike,
    methods: Sequence[str] = (),
    vary: Mapping[str, Sequence[Any]] | None = None,
    labeled: Sequence[str | int] = (),
    seeds: int | None = None,
    split: str | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    backbone: str | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    size: str | tuple[int, int] | None = None,
    batch: str | tuple[int, int] | None = None,
    device: str | None = None,
    progress: ProgressCallback = None,
) -> Comparison:
    """Compare each of `methods`, combined with each value in `vary`, against the supervised baseline.

    The parameters are the options of `octseg compare`. Existing runs in `out` are reused or resumed.
    """
    if init_world().size > 1:
        raise OctsegError("compare runs in one process. Start it without torchrun.")
    if split is not None and SPLITS.get(split.lower()) not in ("val", "test"):
        raise OctsegError(f"--split must be val or test, not '{split}'.")
    flags: dict[str, Any] = {"data": data, "backbone": backbone, "steps": steps, "minutes": minutes}
    flags |= {"size": size, "batch": batch, "device": device}
    methods = [methods] if isinstance(methods, str) else methods
    labeled = [labeled] if isinstance(labeled, str | int) else labeled
    plan = build_plan(config, flags, settings or {}, methods, vary or {}, labeled, seeds)
    output_directory = Path(out).expanduser()
    if not (output_directory / "runs").is_dir() and (
        existing_names := [name for name in RESULT_FILE_NAMES if (output_directory / name).exists()]
    ):
        raise OctsegError(
            f"{output_directory} is not a comparison, but contains {join_truncated(existing_names)}. "
            "Choose another --out."
        )
    common_settings = plan.arms[0].settings
    if split:
        split = SPLITS[split.lower()]
    elif vary:  # hyperparameters must not be selected on the test split
        split = "val"
    split = _resolve_evaluation_split(common_settings["data"], plan, split, progress)
    runner = TrialRunner(output_directory, common_settings, split, progress)
    # The baseline runs last, so that an automatic step count is resolved by a method with a longer step time.
    schedule = list(product(plan.seeds, plan.label_budgets, [*plan.arms[1:], plan.arms[0]]))
    trials_by_key = {}
    for run_number, (seed, label_budget, arm) in enumerate(schedule, 1):
        log.info(
            "\nRun %d of %d: %s, %s labels, seed %d.", run_number, len(schedule), arm.name, label_budget or "all", seed
        )
        trials_by_key[label_budget, arm.name, seed] = runner.run_trial(arm, label_budget, seed)
    trials = [trials_by_key[key] for key in product(plan.label_budgets, (arm.name for arm in plan.arms), plan.seeds)]
    return _write_results(output_directory, trials, len(plan.seeds))


def _resolve_evaluation_split(
    data: str, plan: ComparisonPlan, requested_split: str | None, progress: ProgressCallback
) -> str:
    """Return the split to score. Fail before training if a label budget is too large or no held-out labels exist."""
    dataset_index, available_splits = read_dataset_index(Path(data), progress=progress), {"test", "val"}
    for seed, label_budget in product(plan.seeds, plan.label_budgets):
        available_splits &= {entry.split for entry in dataset_index.assign_splits(label_budget, seed) if entry.mask}
    split = requested_split or ("test" if "test" in available_splits else "val")
    if split not in available_splits:
        raise OctsegError(
            f"{data} has no labeled {requested_split or 'test or val'} scans to compare on. "
            "Define splits, or add patient ids so that a split can be sampled."
        )
    return split


def _write_results(output_directory: Path, trials: Sequence[Trial], seed_count: int) -> Comparison:
    bootstrap = Bootstrap(scan.group_key for trial in trials for scan in trial.counts.scans)
    arms, split = score_arms(trials, bootstrap), trials[0].counts.split
    has_patient_ids = all(scan.entry.patient for scan in trials[0].counts.scans)
    units = "patients" if has_patient_ids else "patients or ungrouped scans (too narrow if those share a patient)"
    seeds_text = "1 seed" if seed_count == 1 else f"{seed_count} seeds"
    caption = (
        f"Scored on the {split} split; means of {seeds_text}. Brackets are 95% bootstrap intervals "
        f"over {bootstrap.group_count} {units}, paired for the gains. They exclude the variation between seeds."
    )
    if split == "val":
        caption += " Validation also chose each run's weights, so these scores are optimistic."
    table = comparison_outputs.format_markdown_table(arms, caption)
    runs_path, summary_path, table_path, plot_path = (output_directory / name for name in RESULT_FILE_NAMES)
    comparison_outputs.write_runs_csv(runs_path, trials, bootstrap)
    comparison_outputs.write_summary_csv(summary_path, arms)
    write_text(table_path, table)
    comparison_outputs.draw_dice_plot(plot_path, arms, split)
    return Comparison(output_directory, split, arms, table)
