"""Write the tables and the plot of a comparison."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from octseg.core.evaluation.bootstrap import Bootstrap, Interval, nan_to_none
from octseg.core.evaluation.comparison import ArmScores, Score, Trial, compute_dice_table
from octseg.core.plotting.colors import get_color
from octseg.core.runtime.storage import write_atomically, write_csv

MARKERS = "osD^vPX"


def write_runs_csv(path: Path, trials: Sequence[Trial], bootstrap: Bootstrap) -> None:
    rows = []
    for trial in trials:
        dice_columns = ["mean_dice", *(f"dice/{name}" for name in trial.counts.class_names[1:])]
        metadata = {key: value for key, value in vars(trial).items() if key != "counts"}
        dice = map(nan_to_none, compute_dice_table(trial, bootstrap)[0])
        rows.append(metadata | dict(zip(dice_columns, dice, strict=True)))
    write_csv(path, rows)


def write_summary_csv(path: Path, arms: Sequence[ArmScores]) -> None:
    rows = []
    for arm in arms:
        for class_name, score in [("mean", arm.mean), *arm.classes.items()]:
            low, high = score.interval or (None, None)
            gain_low, gain_high = score.gain_interval or (None, None)
            rows.append(
                {
                    "arm": arm.arm,
                    "labeled": arm.labeled,
                    "labeled_scans": arm.labeled_scans,
                    "class": class_name,
                    "dice": score.dice,
                    "low": low,
                    "high": high,
                    "seed_sd": score.spread,
                    "gain": score.gain,
                    "gain_low": gain_low,
                    "gain_high": gain_high,
                }
            )
    write_csv(path, rows)


def format_markdown_table(arms: Sequence[ArmScores], caption: str) -> str:
    header = ["Arm", "Labeled", "Steps", "Mean Dice", "SD of seeds", "Gain over the baseline", "Weakest class's gain"]
    rows = [header, ["---"] * len(header)]
    for arm in arms:
        gain_cells = ["", ""]
        if arm.arm != arms[0].arm:
            class_name, lowest_gain = min(arm.classes.items(), key=lambda item: (item[1].gain is None, item[1].gain))
            gain_cells = [_format_gain(arm.mean), f"{_escape_markdown(class_name)}: {_format_gain(lowest_gain)}"]
        rows.append(
            [
                _escape_markdown(arm.arm),
                f"{arm.labeled} ({arm.labeled_scans})",
                f"{arm.steps:,}",
                _format_estimate(arm.mean.dice, arm.mean.interval),
                _format_estimate(arm.mean.spread, None),
                *gain_cells,
            ]
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{caption}\n"


def draw_dice_plot(path: Path, arms: Sequence[ArmScores], split: str) -> None:
    """Plot Dice and gain against the label budget. Arms are offset along x so that error bars do not overlap."""
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    dice_axes, gain_axes = figure.subplots(1, 2, sharex=True)
    label_budgets = sorted({(arm.labeled_scans, arm.labeled) for arm in arms})
    arm_names = list(dict.fromkeys(arm.arm for arm in arms))
    for index, name in enumerate(arm_names):
        series = sorted((arm for arm in arms if arm.arm == name), key=lambda arm: arm.labeled_scans)
        offset = 0.4 * ((index + 0.5) / len(arm_names) - 0.5)
        x = [label_budgets.index((arm.labeled_scans, arm.labeled)) + offset for arm in series]
        means = [arm.mean for arm in series]
        _draw_arm(dice_axes, index, x, [(mean.dice, mean.interval) for mean in means], name.replace("$", r"\$"))
        _draw_arm(gain_axes, index, x, [(mean.gain, mean.gain_interval) for mean in means], None)
    gain_axes.axhline(0, color="black", linewidth=0.5)
    for axes, label in (
        (dice_axes, f"Mean Dice ({split}), 95% interval"),
        (gain_axes, "Gain over the baseline, paired 95% interval"),
    ):
        axes.set(xlabel="Labeled B-scans", ylabel=label, xlim=(-0.5, len(label_budgets) - 0.5))
        axes.set_xticks(range(len(label_budgets)), [f"{count} ({labeled})" for count, labeled in label_budgets])
        axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    with write_atomically(path) as partial_path:
        figure.savefig(partial_path, format="png", dpi=110)


def _draw_arm(
    axes: Axes, index: int, x: Sequence[float], points: Sequence[tuple[float | None, Interval]], label: str | None
) -> None:
    """Draw a line through `points`, with an error bar for each interval. The baseline (`index` 0) is black."""
    color = get_color(index - 1) if index else "black"
    values = np.array([value for value, _ in points], float)
    axes.plot(x, values, marker=MARKERS[index % len(MARKERS)], color=color, label=label)
    for position, (_, interval) in zip(x, points, strict=True):
        if interval:
            axes.plot([position, position], interval, color=color, linewidth=1)


def _format_gain(score: Score) -> str:
    return _format_estimate(score.gain, score.gain_interval, "+")


def _format_estimate(value: float | None, interval: Interval, sign: str = "") -> str:
    if value is None:
        return "-"
    return f"{value:{sign}.3f}" + (f" [{interval[0]:{sign}.3f}, {interval[1]:{sign}.3f}]" if interval else "")


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\|<>*_`\[\]&])", r"\\\1", " ".join(text.split()))
