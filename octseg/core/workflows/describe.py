"""`describe`: the description and the options of a component or a preset."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from octseg.configs.sources import COMPARISONS_DIRECTORY, PRESETS_DIRECTORY, find_bundled_configs
from octseg.errors import OctsegError
from octseg.registry import discovery
from octseg.registry.resolution import SECTIONS


@dataclass(frozen=True)
class Option:
    key: str
    """The dotted key, as passed to `--set`."""
    default: Any
    help: str


@dataclass(frozen=True)
class Description:
    name: str
    kind: str
    text: str
    options: list[Option] = field(default_factory=list)


def describe(name: str) -> list[Description]:
    """Describe each method, backbone, estimator, reader or preset named `name`; `settings` is the common settings."""
    if name == "settings":
        from octseg.configs.settings import Settings

        options = list(_iterate_options(Settings(), ""))
        return [Description(name, "common settings", "Override any of these with --set KEY=VALUE.", options)]
    descriptions = [
        _describe_component(kind, name) for kind in discovery.KIND_LABELS if name in discovery.list_names(kind)
    ]
    config_paths = find_bundled_configs(PRESETS_DIRECTORY, COMPARISONS_DIRECTORY)
    if path := config_paths.get(name):
        descriptions.append(Description(name, path.parent.name.removesuffix("s"), path.read_text("utf-8")))
    if not descriptions:
        component_names = [component for kind in discovery.KIND_LABELS for component in discovery.list_names(kind)]
        valid_names = ", ".join([*component_names, *config_paths, "settings"])
        raise OctsegError(f"There is no component or preset named '{name}'. Choose from: {valid_names}.")
    return descriptions


def _describe_component(kind: discovery.Kind, name: str) -> Description:
    cls = discovery.load_component(kind, name, object)
    options = list(_iterate_options(cls.Options.model_construct(), f"{SECTIONS[kind]}.")) if kind in SECTIONS else []
    text = inspect.cleandoc(cls.__doc__ or "")
    if estimator := getattr(cls, "estimator", None):
        text += f"\n\nDefault uncertainty estimator: {estimator}."
    return Description(name, discovery.KIND_LABELS[kind], text, options)


def _iterate_options(defaults: BaseModel, prefix: str) -> Iterator[Option]:
    for name, field_info in type(defaults).model_fields.items():
        value = getattr(defaults, name, None)
        if isinstance(value, BaseModel):
            yield from _iterate_options(value, f"{prefix}{name}.")
        else:
            yield Option(prefix + name, value, " ".join((field_info.description or "").split()))
