"""`octseg new-plugin`."""

import shlex

import click

import octseg


@click.command("new-plugin")
@click.argument("name")
def run_new_plugin(name: str) -> None:
    """Generate the installable package NAME/, with a working method named NAME and its tests."""
    plugin = octseg.new_plugin(name)
    directory = str(plugin.path) if plugin.path.is_absolute() else f"./{plugin.path.as_posix()}"
    click.echo(
        f"Wrote {plugin.path}. Your method is in {plugin.source}. Next, in a virtual environment that has octseg:"
    )
    click.echo(f"  uv pip install -e {shlex.quote(f'{directory}[test]')}")
    click.echo(f"  pytest {shlex.quote(directory)}")
    click.echo(f"  octseg train --method {plugin.name}")
