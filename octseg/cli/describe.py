"""`octseg describe`."""

import json

import click

import octseg
from octseg.cli import options


@click.command("describe")
@click.argument(
    "name", shell_complete=options.create_component_completer("methods", "backbones", "uncertainty", "readers")
)
def run_describe(name: str) -> None:
    """Describe a component or a preset, with its options. The name 'settings' lists the common settings."""
    from octseg.cli.display import print_table

    for description in octseg.describe(name):
        click.echo(f"{description.name} ({description.kind})\n\n{description.text}\n")
        if description.options:
            rows = [
                (option.key, "-" if option.default is None else json.dumps(option.default, default=str), option.help)
                for option in description.options
            ]
            print_table("", ("Setting", "Default", "Description"), rows)
