"""`octseg report`."""

from typing import Any

import click

import octseg
from octseg.cli import options


@click.command("report")
@click.argument("run", type=options.PATH)
@click.option(
    "--data", type=options.PATH, metavar="PATH", help="Directory or manifest to evaluate.  [default: the run's data]"
)
@click.option(
    "--split",
    metavar="NAME",
    shell_complete=options.create_choice_completer("train", "val", "test"),
    help="train, val or test.  [default: val, or train if there is no val split]",
)
@click.option("--out", type=options.PATH, metavar="FILE", help="Output HTML file.  [default: RUN/report.html]")
@click.option(
    "--scans", type=int, help="Maximum number of scans to evaluate.  [default: as many as take a few seconds]"
)
@options.device_option()
def run_report(**arguments: Any) -> None:
    """Write a run's learning curves, metrics and example images to one self-contained HTML file."""
    from octseg.cli.display import show_progress

    with show_progress() as progress:
        report = octseg.report(progress=progress, **arguments)
    if (evaluation := report.scores) and report.mean_dice is not None:
        click.echo(
            f"Mean Dice on {len(evaluation.scans)} of {report.total} scans ({evaluation.split}): {report.mean_dice:.4f}"
        )
    if report.mean_dice_at_95 is not None:
        click.echo(f"Excluding the 5% most uncertain pixels: {report.mean_dice_at_95:.4f}")
    click.echo(f"Report: {report.path}")
