"""`octseg measure`."""

from typing import Any

import click

import octseg
from octseg.cli import options

MAX_TABLE_ROWS = 40


@click.command("measure")
@click.argument("masks", type=options.PATH, metavar="MASK...", nargs=-1, required=True)
@click.option(
    "--out", type=options.PATH, metavar="DIR", required=True, help="Output directory for measurements.csv and maps/."
)
@click.option("--spacing", metavar="B,DEPTH,A", help="Millimeters between B-scans (0 for none), rows and A-scans.")
@click.option("--eye", type=click.Choice(["OD", "OS"]), help="Laterality, which determines nasal and temporal fields.")
@click.option("--direction", type=click.Choice(["superior-first", "inferior-first"]), help="Order of the B-scans.")
@click.option("--pattern", type=click.Choice(["volume", "line", "circle", "radial"]), help="Scan pattern.")
@click.option(
    "--center",
    metavar="fovea|scan|B,A",
    default="fovea",
    show_default=True,
    help="Center of the ETDRS grid. B,A are the zero-based indices of a B-scan and an A-scan.",
)
@click.option(
    "--dataset",
    type=options.PATH,
    metavar="FILE.toml",
    help="File that defines the classes and layers.  [default: the dataset.toml near the masks]",
)
@click.option(
    "--scans",
    type=options.PATH,
    metavar="PATH",
    help="The source scan of the masks, or a directory of scans with matching names.",
)
@options.volumes_option
@click.option("--overwrite", is_flag=True, help="Replace existing results.")
def run_measure(**arguments: Any) -> None:
    """Measure lesions and layers in masks, and in files that contain boundaries.

    --spacing, --eye, --direction and --pattern override the metadata of each file.
    """
    from octseg.cli.display import print_table, show_progress

    with show_progress() as progress:
        result = octseg.measure(progress=progress, **arguments)
    whole_scan_rows = [
        [
            row.scan,
            row.class_name,
            row.measure,
            "-" if row.value is None else f"{row.value:.6g} {row.unit}",
            " ".join(row.flags),
        ]
        for row in result.rows
        if row.region == "all"
    ]
    if 0 < len(whole_scan_rows) <= MAX_TABLE_ROWS:
        print_table("", ["Scan", "Class", "Measure", "Whole scan", "Flags"], whole_scan_rows)
    if result.table:
        scan_count = len({row.scan for row in result.rows})
        count_text = "1 scan" if scan_count == 1 else f"{scan_count} scans"
        click.echo(f"Wrote {len(result.rows)} rows for {count_text} to {result.table}.")
    if result.failures:
        unique_messages = dict.fromkeys(result.failures.values())
        raise octseg.OctsegError("\n".join([f"{len(result.failures)} of the files failed:", *unique_messages]))
