"""`octseg suggest`."""

from typing import Any

import click

import octseg
from octseg.cli import options


@click.command("suggest")
@click.argument("run", type=options.PATH)
@click.option(
    "--data", type=options.PATH, metavar="PATH", required=True, help="Directory or manifest with unlabeled scans."
)
@click.option("-n", type=int, required=True, help="Number of B-scans to suggest.")
@click.option(
    "--out",
    type=options.PATH,
    metavar="DIR",
    required=True,
    help="New output directory for the scans and their draft masks.",
)
@click.option("--per-patient", type=int, help="Maximum B-scans per patient.  [default: 2, or more to reach -n]")
@click.option(
    "--uncertainty",
    metavar="NAME",
    shell_complete=options.create_component_completer("uncertainty"),
    default="entropy",
    show_default=True,
    help="Uncertainty estimator.",
)
@options.device_option()
def run_suggest(**arguments: Any) -> None:
    """Select the most informative unlabeled B-scans for labeling, and predict draft masks."""
    from octseg.cli.display import print_table, show_progress

    with show_progress() as progress:
        result = octseg.suggest(progress=progress, **arguments)
    rows = [
        [str(rank), suggestion.entry.name, f"{suggestion.uncertainty:.4f}", f"{suggestion.novelty:.2f}"]
        for rank, suggestion in enumerate(result.scans, 1)
    ]
    print_table("", ["Rank", "B-scan", "Uncertainty", "Novelty"], rows)
    click.echo(f"Correct the draft masks in {result.manifest.with_name('masks')}, and then run:")
    click.echo(f"  octseg train --data {result.manifest}")
