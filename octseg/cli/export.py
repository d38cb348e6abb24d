"""`octseg export`."""

from typing import Any

import click

import octseg
from octseg.cli import options


@click.command("export")
@click.argument("run", type=options.PATH)
@click.option("--out", type=options.PATH, metavar="FILE.onnx", required=True, help="Output file.")
@click.option("--overwrite", is_flag=True, help="Replace an existing file.")
def run_export(**arguments: Any) -> None:
    """Export a run's model as one ONNX file that maps scans of any size to masks."""
    result = octseg.export(**arguments)
    click.echo(f"Wrote {result.path}. It agrees with predict on {result.agreement:.2%} of a synthetic scan's pixels.")
    click.echo(f"Not included in the graph: {result.left_out}.")
