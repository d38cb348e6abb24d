"""`octseg compare`."""

from typing import Any

import click

import octseg
from octseg.cli import options


@click.command("compare")
@options.data_option
@click.option(
    "--out",
    type=options.PATH,
    metavar="DIR",
    required=True,
    help="Output directory for the runs and results. Repeat the command to resume.",
)
@click.option(
    "--method",
    "methods",
    metavar="NAME",
    shell_complete=options.create_component_completer("methods"),
    multiple=True,
    help="A method to compare. Repeatable.",
)
@click.option(
    "--vary", "sweeps", metavar="KEY=A,B", multiple=True, help="Run each method with each value of a setting."
)
@click.option("--labeled", metavar="10%|N", multiple=True, help="Percentage or number of labeled scans. Repeatable.")
@click.option("--seeds", type=int, help="Number of runs per arm and --labeled value.  [default: 3]")
@click.option(
    "--split",
    metavar="NAME",
    shell_complete=options.create_choice_completer("val", "test"),
    help="Split to evaluate: val or test.  [default: test if the data has one, but val with --vary]",
)
@click.option(
    "--config",
    metavar="FILE|NAME",
    shell_complete=options.complete_config,
    help="A TOML file, a preset, or a name from 'octseg list comparisons'.",
)
@click.option("--set", "assignments", metavar="KEY=VALUE", multiple=True, help="Override a setting in all arms.")
@options.backbone_option
@click.option("--steps", type=int, help="Training steps per run.  [default: as selected for the first run]")
@click.option("--minutes", type=float, help="Time budget per run.")
@options.size_option
@options.batch_option
@options.device_option(default=None)
def run_compare(assignments: tuple[str, ...], sweeps: tuple[str, ...], **arguments: Any) -> None:
    """Compare methods or settings with the supervised baseline, on the same splits and budgets."""
    from octseg.cli.display import show_progress
    from octseg.configs.sources import parse_assignments, parse_sweeps

    settings, sweep_values = parse_assignments(assignments), parse_sweeps(sweeps)
    with show_progress() as progress:
        result = octseg.compare(settings=settings, vary=sweep_values, progress=progress, **arguments)
    click.echo(f"{result.table}\nWrote runs.csv, summary.csv, table.md and dice.png to {result.path}.")
