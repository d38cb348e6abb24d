"""`components`: list the installed components. This imports torch only if third-party plugins are installed."""

from pkgutil import resolve_name
from typing import Literal

from octseg.configs.sources import COMPARISONS_DIRECTORY, PRESETS_DIRECTORY, find_bundled_configs
from octseg.errors import OctsegError
from octseg.registry import discovery
from octseg.registry.discovery import Component

BASE_CLASS_NAMES = {"methods": "Method", "backbones": "Backbone", "uncertainty": "Estimator", "readers": "Reader"}
CONFIG_DIRECTORIES = {"presets": PRESETS_DIRECTORY, "comparisons": COMPARISONS_DIRECTORY}


def components(kind: discovery.Kind | Literal["presets", "comparisons"]) -> list[Component]:
    """List the `methods`, `backbones`, `uncertainty` estimators, `readers`, `presets` or bundled `comparisons`.

    A plugin that cannot be used is included, with the error message as its `problem`.
    """
    if kind in discovery.KIND_LABELS:
        return discovery.list_components(kind, lambda: resolve_name(f"octseg:{BASE_CLASS_NAMES[kind]}"))
    if kind not in CONFIG_DIRECTORIES:
        valid_kinds = ", ".join(BASE_CLASS_NAMES | CONFIG_DIRECTORIES)
        raise OctsegError(f"Unknown component kind '{kind}'. Choose from: {valid_kinds}.")
    return [
        Component(name, "octseg", path.read_text("utf-8").partition("\n")[0].removeprefix("# "))
        for name, path in find_bundled_configs(CONFIG_DIRECTORIES[kind]).items()
    ]
