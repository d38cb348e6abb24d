"""`octseg list`."""

import json
from typing import Any

import click

import octseg

KINDS: tuple[Any, ...] = ("methods", "backbones", "uncertainty", "readers", "presets", "comparisons")


@click.command("list")
@click.argument("kind", type=click.Choice(KINDS), required=False)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
def run_list(kind: Any, as_json: bool) -> None:
    """List the installed methods, backbones, estimators, readers, presets and bundled comparisons.

    Each row shows the name, the distribution, and a summary or the reason why the component cannot be used.
    """
    components_by_kind = {section: octseg.components(section) for section in ([kind] if kind else KINDS)}
    if as_json:
        click.echo(json.dumps(components_by_kind[kind] if kind else components_by_kind, indent=2, default=vars))
        return
    formatter = click.HelpFormatter(max_width=120)
    for section, components in components_by_kind.items():
        name_width = max((len(component.name) for component in components), default=0)
        rows = [
            (
                f"{component.name:{name_width}}  {component.distribution}",
                f"Cannot be used: {component.problem}" if component.problem else component.summary,
            )
            for component in components
        ]
        with formatter.section(section.capitalize()):
            formatter.write_dl(rows, col_max=50)
    click.echo(formatter.getvalue(), nl=False)
