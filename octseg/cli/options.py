"""Options that several commands have in common, and shell completion callbacks."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import click

from octseg.configs.sources import COMPARISONS_DIRECTORY, PRESETS_DIRECTORY, find_bundled_configs

type Completer = Callable[[click.Context, click.Parameter, str], list[Any]]

PATH = click.Path(readable=False)
"""Enables shell completion only. Each command validates its paths, with a more specific message than click's."""


def create_choice_completer(*choices: str) -> Completer:
    return lambda context, parameter, prefix: _filter_by_prefix(choices, prefix)


def create_component_completer(*kinds: Any) -> Completer:
    """Return a callback that completes the names of the installed components of `kinds`."""

    def complete_name(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
        from octseg.registry import discovery

        return _filter_by_prefix((name for kind in kinds for name in discovery.list_names(kind)), prefix)

    return complete_name


def complete_config(context: click.Context, parameter: click.Parameter, prefix: str) -> list[Any]:
    """Complete the name of a bundled config, or a file path if `prefix` is empty or matches no name."""
    names = _filter_by_prefix(find_bundled_configs(PRESETS_DIRECTORY, COMPARISONS_DIRECTORY), prefix) if prefix else []
    return names or PATH.shell_complete(context, parameter, prefix)


def _filter_by_prefix(names: Iterable[str], prefix: str) -> list[str]:
    return [name for name in names if name.startswith(prefix)]


device_option = partial(
    click.option,
    "--device",
    metavar="NAME",
    default="auto",
    shell_complete=create_choice_completer("auto", "cpu", "cuda", "mps"),
    help="auto, cpu, cuda, cuda:N or mps.  [default: auto]",
)
volumes_option = click.option(
    "--volumes/--no-volumes",
    default=None,
    help="Read each directory of B-scans as one volume.  [default: as set in dataset.toml]",
)
data_option = click.option(
    "--data", type=PATH, metavar="PATH", help="A directory with images/ and masks/, or a CSV manifest."
)
backbone_option = click.option(
    "--backbone",
    metavar="NAME",
    shell_complete=create_component_completer("backbones"),
    help="See 'octseg list backbones'.  [default: slim-unet]",
)
size_option = click.option("--size", metavar="HxW", help="Height and width of the network input, in pixels.")
batch_option = click.option("--batch", metavar="L+U", help="Labeled and unlabeled scans per step.")
