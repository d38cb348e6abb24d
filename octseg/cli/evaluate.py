"""`octseg evaluate`."""

import json
from typing import Any

import click

import octseg
from octseg.cli import options


@click.command("evaluate")
@click.argument("run", type=options.PATH, required=False)
@click.option(
    "--predictions", type=options.PATH, metavar="DIR", help="Evaluate this directory of masks instead of a run."
)
@click.option(
    "--data", type=options.PATH, metavar="PATH", required=True, help="Directory or manifest with ground-truth masks."
)
@click.option(
    "--split",
    metavar="NAME",
    shell_complete=options.create_choice_completer("train", "val", "test"),
    help="train, val or test.  [default: test, or all scans if the data has no splits]",
)
@click.option(
    "--confident/--no-confident", default=True, help="Also compute U-SLS-Conf, which needs Monte Carlo passes."
)
@options.device_option()
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document that includes every interval and scan.")
def run_evaluate(as_json: bool, **arguments: Any) -> None:
    """Evaluate a run, or a directory of predicted masks, against ground-truth masks."""
    from octseg.cli.display import show_progress

    with show_progress() as progress:
        evaluation = octseg.evaluate(progress=progress, **arguments)
    if as_json:
        click.echo(json.dumps(evaluation.to_dict(), indent=2))
    else:
        _print_evaluation(evaluation)


def _print_evaluation(evaluation: octseg.Evaluation) -> None:
    _print_class_metrics(evaluation)
    _print_boundary_errors(evaluation)
    if evaluation.distance_unit == "px":
        click.echo("For distances in mm, set 'spacing' in dataset.toml.")
    click.echo(f"Brackets: 95% bootstrap intervals over {evaluation.groups} patients (or scans with no patient ID).\n")
    mean_dice = _format_metric(evaluation.mean_dice, evaluation.mean_dice_interval, 4)
    click.echo(f"Mean Dice on {len(evaluation.scans)} scans ({evaluation.split}): {mean_dice}")
    if confident := evaluation.confident:
        confident_dice = _format_metric(confident.mean_dice, None, 4)
        click.echo(f"U-SLS-Conf: {confident_dice} on {confident.coverage or 0:.1%} of the pixels")


def _print_class_metrics(evaluation: octseg.Evaluation) -> None:
    from octseg.cli.display import print_table

    unit = evaluation.distance_unit
    decimals = 1 if unit == "px" else 4
    pooled_rows = [
        [
            metrics.name,
            _format_metric(metrics.dice, metrics.intervals["dice"]),
            *map(_format_metric, (metrics.iou, metrics.accuracy, metrics.sensitivity, metrics.specificity)),
        ]
        for metrics in evaluation.classes
    ]
    per_scan_rows = [
        [
            metrics.name,
            _format_metric(metrics.per_scan["dice"], metrics.per_scan_intervals["dice"]),
            _format_metric(metrics.hd95, metrics.intervals["hd95"], decimals),
            _format_metric(metrics.assd, None, decimals),
            *map(str, (metrics.missed, metrics.spurious, metrics.empty)),
        ]
        for metrics in evaluation.classes
    ]
    pooled_header = ["Class", "Dice", "IoU", "Accuracy", "Sensitivity", "Specificity"]
    per_scan_header = ["Class", "Dice", f"HD95 {unit}", f"ASSD {unit}", "Missed", "Spurious", "Empty"]
    print_table("Pixels pooled", pooled_header, pooled_rows)
    print_table("Means over scans", per_scan_header, per_scan_rows)
    click.echo("Missed, Spurious and Empty are scan counts. Distances exclude all three; Dice excludes empty scans.")


def _print_boundary_errors(evaluation: octseg.Evaluation) -> None:
    from octseg.cli.display import print_table

    if not (boundaries := evaluation.boundaries):
        return
    rows = [
        [
            boundary.name,
            _format_metric(boundary.pixels, boundary.interval, 2),
            _format_metric(boundary.um, None, 1),
            "-" if boundary.missed is None else f"{boundary.missed:.1%}",
        ]
        for boundary in (*boundaries.each, boundaries.mean)
    ]
    print_table("\nMean absolute boundary error", ["Boundary", "px", "um", "Missed A-scans"], rows)
    click.echo(f"A-scans in which the predicted layers cross: {boundaries.crossings}")


def _format_metric(value: float | None, interval: tuple[float, float] | None = None, decimals: int = 3) -> str:
    if value is None:
        return "-"
    suffix = f" [{interval[0]:.{decimals}f}, {interval[1]:.{decimals}f}]" if interval else ""
    return f"{value:.{decimals}f}{suffix}"
