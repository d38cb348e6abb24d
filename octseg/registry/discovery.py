"""Discover components by their entry points. A built-in component is not imported until it is used."""

import ast
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import Distribution, EntryPoint, entry_points
from pathlib import Path
from typing import Any, Literal

from octseg.errors import OctsegError, first_line

type Kind = Literal["methods", "backbones", "uncertainty", "readers"]
KIND_LABELS: dict[Kind, str] = {
    "methods": "method",
    "backbones": "backbone",
    "uncertainty": "uncertainty estimator",
    "readers": "reader",
}


@dataclass(frozen=True)
class Component:
    """An installed component. `problem` is the error message if it cannot be used."""

    name: str
    distribution: str
    summary: str
    problem: str | None = None


def list_components(kind: Kind, get_base_class: Callable[[], type]) -> list[Component]:
    """Return one `Component` per entry point of `kind`. Third-party entry points are imported to validate them.

    `get_base_class` returns their required base class. It is not called for built-ins, which avoids importing torch.
    """
    components = []
    for candidates in _get_entry_points(kind).values():
        for entry_point in candidates:
            distribution = _get_distribution_name(entry_point)
            try:
                docstring = (
                    _read_source_docstring(entry_point)
                    if _is_built_in(entry_point)
                    else _import_class(kind, entry_point, candidates, get_base_class()).__doc__
                )
                summary = (docstring or "").strip().partition("\n")[0]
                components.append(Component(entry_point.name, distribution, summary))
            except OctsegError as error:
                components.append(Component(entry_point.name, distribution, "", str(error)))
    return components


def list_names(kind: Kind) -> list[str]:
    return list(_get_entry_points(kind))


def load_component(kind: Kind, name: str, base_class: type) -> Any:
    """Import the class registered as `name`, which must be a subclass of `base_class`."""
    by_name = _get_entry_points(kind)
    if name not in by_name:
        raise OctsegError(f"There is no {KIND_LABELS[kind]} named '{name}'. Choose from: {', '.join(by_name)}.")
    entry_point = by_name[name][0]
    try:
        return _import_class(kind, entry_point, by_name[name], base_class)
    except OctsegError as error:
        raise OctsegError(
            f"The {KIND_LABELS[kind]} '{name}' from {_get_distribution_name(entry_point)} cannot be used: {error}"
        ) from error


def _import_class(kind: Kind, entry_point: EntryPoint, candidates: list[EntryPoint], base_class: type) -> type:
    """Import and validate the class of `entry_point`.

    `candidates` are all entry points with its name. A built-in takes precedence; any other duplicate is an error.
    """
    if len(candidates) > 1 and not _is_built_in(entry_point):
        duplicates = [candidate for candidate in candidates if candidate is not entry_point]
        distributions = " and ".join(map(_get_distribution_name, duplicates))
        raise OctsegError(f"{distributions} registers the same name; uninstall or rename one.")
    with _translate_plugin_errors(f"importing {entry_point.value}"):
        component_class: Any = entry_point.load()
    if not (isinstance(component_class, type) and issubclass(component_class, base_class)):
        raise OctsegError(f"{entry_point.value} is not a subclass of octseg.{base_class.__name__}.")
    if kind == "readers":  # Every command that reads scans instantiates every reader.
        with _translate_plugin_errors(f"instantiating {entry_point.attr}"):
            component_class()
    elif not hasattr(getattr(component_class, "Options", None), "model_validate"):
        raise OctsegError(f"the Options of {entry_point.value} do not derive from octseg.Options.")
    return component_class


@contextmanager
def _translate_plugin_errors(action: str) -> Iterator[None]:
    """Convert an exception or exit in plugin code to an `OctsegError` that names `action`.

    Redirects stdout to stderr, so that a plugin that prints cannot corrupt JSON output.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        raise OctsegError(f"{action} raises {type(error).__name__}: {first_line(error)}") from error


def _get_entry_points(kind: Kind) -> dict[str, list[EntryPoint]]:
    """Return the entry points of `kind` grouped by name, with the built-in first in each group."""
    directories = [path for path in map(Path, sys.path) if path.is_dir()]
    return _find_entry_points(kind, tuple((directory, directory.stat().st_mtime_ns) for directory in directories))


@lru_cache(maxsize=len(KIND_LABELS))
def _find_entry_points(kind: Kind, cache_key: object) -> dict[str, list[EntryPoint]]:
    """Scan the installed distributions. `cache_key` changes on each install, so a notebook needs no restart."""
    by_name: dict[str, list[EntryPoint]] = {}
    group = entry_points(group=f"octseg.{kind}")
    for entry_point in sorted(group, key=lambda entry_point: (entry_point.name, not _is_built_in(entry_point))):
        by_name.setdefault(entry_point.name, []).append(entry_point)
    return by_name


def _is_built_in(entry_point: EntryPoint) -> bool:
    return _get_distribution_name(entry_point) == "octseg"


def _get_distribution_name(entry_point: EntryPoint) -> str:
    return _read_distribution_name(entry_point.dist)


@lru_cache(maxsize=8)  # Each access to `Distribution.name` parses all of the distribution's metadata.
def _read_distribution_name(distribution: Distribution | None) -> str:
    return (distribution and distribution.name) or "an unknown distribution"


def _read_source_docstring(entry_point: EntryPoint) -> str | None:
    """Return the docstring of a built-in class without importing its module."""
    source = Path(__file__).parents[2].joinpath(*entry_point.module.split(".")).with_suffix(".py").read_text("utf-8")
    classes = {node.name: node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)}
    return ast.get_docstring(classes[entry_point.attr])
