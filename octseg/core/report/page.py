"""Build the charts and render the report template."""

import re
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from octseg.core.plotting.charts import DASH_PATTERNS, DEFAULT_COLOR, GRAY, Axis, Chart, Line, get_line_style
from octseg.core.plotting.colors import get_color
from octseg.core.report.gallery import ERROR_COLORS, UNCERTAINTY_COLOR
from octseg.core.report.histograms import Histograms
from octseg.core.report.run_record import RunRecord
from octseg.core.report.scoring import SampleResult

REPORTED_COVERAGE = 0.95
CLASS_DICE_PREFIX = "val/dice/"


def render_page(record: RunRecord, result: SampleResult | None, data_name: str | None) -> str:
    """Return the report's HTML. `data_name` is the file name of the `--data` path, or None for the run's data."""
    context = {
        "record": record,
        "result": result,
        "data_name": data_name,
        "learning_charts": _build_learning_charts(record, result),
    }
    if not result:
        return _load_template().render(context)
    histograms = result.histograms
    return _load_template().render(
        context,
        coverage=histograms.compute_coverage(REPORTED_COVERAGE),
        coverage_chart=_build_coverage_chart(histograms),
        calibration_error=histograms.compute_calibration().error,
        reliability_chart=_build_reliability_chart(histograms),
        precision_recall_charts=_build_precision_recall_charts(result),
    )


def _build_learning_charts(record: RunRecord, result: SampleResult | None) -> list[Chart]:
    curves, step_axis = record.curves, Axis("Step", 0, max(record.last_step, 5))
    marker = None if record.saved_step is None else (record.saved_step, f"saved: step {record.saved_step:,}")

    def build_lines(
        metric: str, label: str, color: str = DEFAULT_COLOR, dash_pattern: str = DASH_PATTERNS[0]
    ) -> list[Line]:
        """Return the line of `metric` in a list, which is empty if the metric was not logged."""
        return [Line(label, curves[metric][0], curves[metric][1], color, dash_pattern)] if metric in curves else []

    loss_terms = [metric for metric in curves if metric.startswith("loss/")]
    loss_lines = build_lines("loss", "training, total")
    for index, metric in enumerate(loss_terms if len(loss_terms) > 1 else []):
        loss_lines += build_lines(metric, metric.removeprefix("loss/"), *get_line_style(index))
    loss_lines += build_lines("val/loss", "validation, cross-entropy", GRAY, DASH_PATTERNS[1])
    losses = np.concatenate([[0, 1e-3], *(np.asarray(line.y) for line in loss_lines)])
    losses = losses[np.isfinite(losses)]

    logged_names = [metric.removeprefix(CLASS_DICE_PREFIX) for metric in curves if metric.startswith(CLASS_DICE_PREFIX)]
    class_names = [metrics.name for metrics in result.evaluation.classes] if result else logged_names
    dice_lines = [
        line
        for index, name in enumerate(class_names)
        for line in build_lines(CLASS_DICE_PREFIX + name, name, *get_line_style(index))
    ]
    kept_axis = Axis("Fraction, or mean weight", is_percentage=True)
    charts = [
        Chart("Losses", step_axis, Axis("Loss", losses.min(), 1.05 * losses.max()), loss_lines, marker),
        Chart("Validation Dice", step_axis, Axis("Dice"), dice_lines + build_lines("val/dice", "mean"), marker),
        Chart("Unlabeled pixels kept", step_axis, kept_axis, build_lines("kept", "kept"), marker),
    ]
    return [chart for chart in charts if chart.lines]


def _build_precision_recall_charts(result: SampleResult) -> list[Chart]:
    charts = []
    for class_index, metrics in enumerate(result.evaluation.classes, 1):
        if curve := result.histograms.compute_precision_recall(class_index):
            line = Line(metrics.name, np.r_[0, curve.recall], np.r_[curve.precision[0], curve.precision])
            title = f"{metrics.name}: AP {curve.average_precision:.3f}"
            charts.append(Chart(title, Axis("Recall"), Axis("Precision"), [line], width=250, height=220))
    return charts


def _build_reliability_chart(histograms: Histograms) -> Chart:
    calibration = histograms.compute_calibration()
    lines = [
        Line("perfect calibration", np.linspace(0, 1, 50), np.linspace(0, 1, 50), GRAY, DASH_PATTERNS[2]),
        Line("fraction of pixels in the bin", calibration.confidence, calibration.pixel_fraction, *get_line_style(1)),
        Line("accuracy", calibration.confidence, calibration.accuracy),
    ]
    return Chart("Reliability", Axis("Probability of the predicted class"), Axis("Fraction", is_percentage=True), lines)


def _build_coverage_chart(histograms: Histograms) -> Chart:
    fractions = np.linspace(1, 0.5, 51)
    coverages = [histograms.compute_coverage(fraction) for fraction in fractions]
    mean_dice, foreground_fractions = np.array(
        [(coverage.mean_dice, coverage.foreground_fraction) for coverage in coverages], float
    ).T
    lines = [
        Line("fraction of ground-truth foreground retained", fractions, foreground_fractions, *get_line_style(1)),
        Line("mean Dice", fractions, mean_dice),
    ]
    x_axis = Axis("Coverage: pixels with the lowest uncertainty", 1, 0.5, is_percentage=True)
    marker = REPORTED_COVERAGE, f"{REPORTED_COVERAGE:.0%}"
    return Chart("Dice against coverage", x_axis, Axis("Dice, or fraction"), lines, marker)


def _redact_path(value: object) -> str:
    """Return `value` as text. A path that starts outside the dataset or the run is reduced to its last component."""
    if isinstance(value, list):
        return ", ".join(map(_redact_path, value))
    text = str(value)
    is_external = re.match(r"[/\\~]|\.\.|[A-Za-z]:[/\\]", text)
    return re.split(r"[/\\]", text.rstrip("/\\"))[-1] if is_external else text


def _format_number(value: float | None, format_spec: str = ".3f") -> str:
    return "\N{EN DASH}" if value is None else format(value, format_spec)


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["redact_path"] = _redact_path
    environment.filters["format_number"] = _format_number
    environment.globals |= {
        "get_color": get_color,
        "error_colors": ERROR_COLORS,
        "uncertainty_color": UNCERTAINTY_COLOR,
        "version": version("octseg"),
    }
    return environment.get_template("page.html.jinja")
