"""One simulated round of labeling: `python -m benchmarks.labeling LESIONS OUT [KEY=VALUE]...`.

Start from 10% of the lesion data set's labels, add 26 masks selected by `suggest` or at random, and train again.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np

import octseg
from benchmarks.hard_sets import read_rows, write_subset
from octseg.configs.sources import parse_assignments
from octseg.core.evaluation.bootstrap import Bootstrap
from octseg.core.evaluation.comparison import Trial, score_arms
from octseg.core.evaluation.comparison_outputs import format_markdown_table
from octseg.core.evaluation.counting import count_run_predictions

ADDED_LABEL_COUNT, SEED_COUNT = 26, 3


def simulate_labeling_round(lesions: Path, out: Path, settings: dict[str, Any]) -> str:
    initial_rows, rows = read_rows(lesions / "10pct.csv"), read_rows(lesions / "full.csv")
    initially_labeled = {row["image"] for row in initial_rows if row["mask"]}
    initial_label_count = sum(row["split"] == "train" and bool(row["mask"]) for row in initial_rows)
    pool = sorted(row["image"] for row in initial_rows if not row["mask"])

    def run_trial(arm: str, seed: int, added: list[str]) -> Trial:
        data = write_subset(out / f"{arm}-{seed}.csv", rows, initially_labeled.union(added))
        run = octseg.train(data, out=data.with_suffix(""), seed=seed, settings=settings, resume=True)
        return Trial(
            arm, "10%", seed, initial_label_count + len(added), run.steps, count_run_predictions(run, data, "test")
        )

    trials = [
        run_trial("random", seed, np.random.default_rng(seed).permutation(pool)[:ADDED_LABEL_COUNT].tolist())
        for seed in range(SEED_COUNT)
    ]
    trials += [run_trial("start", seed, []) for seed in range(SEED_COUNT)]
    for seed in range(SEED_COUNT):
        suggestions = octseg.suggest(
            out / f"start-{seed}", out / f"start-{seed}.csv", ADDED_LABEL_COUNT, out / f"drafts-{seed}"
        ).scans
        trials.append(run_trial("suggest", seed, [str(suggestion.entry.image) for suggestion in suggestions]))
    bootstrap = Bootstrap(scan.group_key for scan in trials[0].counts.scans)
    return format_markdown_table(score_arms(trials, bootstrap), "Test split. Gains are over random selection.")


if __name__ == "__main__":
    print(simulate_labeling_round(Path(sys.argv[1]), Path(sys.argv[2]), parse_assignments(sys.argv[3:])))
