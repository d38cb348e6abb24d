"""`octseg check`."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import click

import octseg
from octseg.cli import options

MAX_SCAN_ROWS = 12


@click.command("check")
@click.argument("data", type=options.PATH, metavar="PATH")
@click.option(
    "--sheet",
    type=options.PATH,
    metavar="FILE.png",
    default="octseg-check.png",
    help="Output file for the contact sheet.",
    show_default=True,
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, help="Random seed of the validation split, as in train.  [default: 0]"
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document that includes every scan.")
def run_check(as_json: bool, **arguments: Any) -> None:
    """Validate a data directory or manifest, and print its statistics and all problems."""
    from octseg.cli.display import show_progress

    with show_progress() as progress:
        findings = octseg.check(progress=progress, **arguments)
    if as_json:
        click.echo(json.dumps(findings.to_dict(), indent=2))
    else:
        _print_findings(findings)
    if findings.problems:
        count_text = "1 problem" if len(findings.problems) == 1 else f"{len(findings.problems)} problems"
        raise octseg.OctsegError("\n".join([f"{count_text} with the data:", *findings.problems]))


def _print_findings(findings: octseg.Findings) -> None:
    from octseg.cli.display import print_table

    if findings.splits:
        header = ["Split", "Labeled", "Unlabeled", "Patients or ungrouped scans"]
        print_table("B-scans", header, _format_split_rows(findings))
    if findings.classes or findings.ignore:
        header = ["Class", "Mask values", "Training pixels", *(f"B-scans in {split}" for split in findings.splits)]
        print_table("Classes", header, _format_class_rows(findings))
    if findings.scans:
        header = ["Count", "Example", "B-scans x depth x A-scans", "Spacing in mm", "Eye", "Pattern"]
        print_table("Scans", header, _format_scan_rows(findings))
    if any(None in scan.acquisition.spacing[1:] for scan in findings.scans):
        click.echo("Results are in pixels for scans with unknown spacing. Set 'spacing' in dataset.toml.")
    if findings.layers:
        click.echo(f"Layers, top to bottom: {_join_values(findings.layers)}")
    for message in findings.notes:
        click.echo(message)
    if findings.sheet:
        click.echo(f"Contact sheet: {findings.sheet}")
    if not findings.problems:
        click.echo("No problems found.")


def _format_split_rows(findings: octseg.Findings) -> Iterator[list[str]]:
    for name, split in findings.splits.items():
        suffix = " (not used)" if name != "train" and split.unlabeled else ""
        yield [name, str(split.labeled), f"{split.unlabeled}{suffix}", str(split.groups)]


def _format_class_rows(findings: octseg.Findings) -> Iterator[list[str]]:
    for statistics in findings.classes:
        bscan_counts = [str(statistics.bscans.get(split, 0)) for split in findings.splits]
        yield [statistics.name, _join_values(statistics.values), f"{statistics.share:.2%}", *bscan_counts]
    if findings.ignore:
        yield ["(ignored)", _join_values(findings.ignore)]


def _format_scan_rows(findings: octseg.Findings) -> Iterator[list[str]]:
    """Yield one row per group of scans with the same spacing, eye and pattern, largest group first."""
    groups: dict[tuple[str, str, str], list[Any]] = {}
    for scan in findings.scans:
        groups.setdefault(_format_acquisition(scan.acquisition), []).append(scan)
    for acquisition_cells, scans in sorted(groups.items(), key=lambda item: -len(item[1]))[:MAX_SCAN_ROWS]:
        (most_common_shape, _), *other_shapes = Counter(scan.shape for scan in scans).most_common()
        suffix = f" and {len(other_shapes)} more" if other_shapes else ""
        yield [str(len(scans)), scans[0].image, "x".join(map(str, most_common_shape)) + suffix, *acquisition_cells]
    if len(groups) > MAX_SCAN_ROWS:
        yield ["...", f"{len(groups) - MAX_SCAN_ROWS} more rows; see --json"]


def _format_acquisition(acquisition: octseg.Acquisition) -> tuple[str, str, str]:
    """Return the table cells for the spacing, the eye and the scan pattern."""
    spacing = _join_values(f"{distance:.4g}" if distance else "?" for distance in acquisition.spacing)
    return (
        f"{spacing} ({acquisition.spacing_origin})" if any(acquisition.spacing) else "unknown",
        f"{acquisition.eye} ({acquisition.eye_origin})" if acquisition.eye else "unknown",
        acquisition.pattern or "unknown",
    )


def _join_values(values: Iterable[object]) -> str:
    return ", ".join(map(str, values))
