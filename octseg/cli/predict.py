"""`octseg predict`."""

from typing import Any

import click

import octseg
from octseg.cli import options
from octseg.cli.rank import is_rank_zero


@click.command("predict")
@click.argument("run", type=options.PATH)
@click.argument("inputs", type=options.PATH, metavar="INPUT...", nargs=-1, required=True)
@click.option("--out", type=options.PATH, metavar="DIR", required=True, help="Output directory for the masks.")
@click.option(
    "--save-uncertainty", is_flag=True, help="Also write uncertainty maps to DIR/uncertainty/ (white is high)."
)
@click.option(
    "--uncertainty",
    metavar="NAME",
    shell_complete=options.create_component_completer("uncertainty"),
    help="Estimator for the uncertainty maps.  [default: entropy]",
)
@click.option(
    "--save-scans",
    is_flag=True,
    help="Also write the scans to DIR/sources/, to view vendor-format scans with their masks.",
)
@options.volumes_option
@options.device_option()
@click.option("--overwrite", is_flag=True, help="Replace existing predictions.")
def run_predict(**arguments: Any) -> None:
    """Write a mask for each B-scan or volume in the given files and directories."""
    from octseg.cli.display import show_progress

    with show_progress() as progress:
        result = octseg.predict(progress=progress, **arguments)
    if not is_rank_zero():
        return
    click.echo(f"Wrote {len(result.masks)} masks to {arguments['out']}.")
    if result.failures:
        raise octseg.OctsegError("\n".join([f"{len(result.failures)} of the files failed:", *result.failures.values()]))
