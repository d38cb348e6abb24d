"""Resolve a component name in the settings to its class and validated options."""

from dataclasses import dataclass
from typing import Any

from octseg.configs.options import Options, validate_options
from octseg.configs.settings import ComponentSettings
from octseg.registry import discovery

SECTIONS: dict[discovery.Kind, str] = {"methods": "method", "backbones": "backbone", "uncertainty": "uncertainty"}
"""The settings section that contains the options of each component kind."""


@dataclass(frozen=True)
class ResolvedComponent:
    """A component's class with its validated options."""

    name: str
    cls: Any
    options: Options

    @property
    def component_settings(self) -> ComponentSettings:
        return ComponentSettings(name=self.name, **self.options.model_dump(mode="json"))


def resolve_component(kind: discovery.Kind, settings: ComponentSettings, base_class: type) -> ResolvedComponent:
    """Import the subclass of `base_class` registered as `settings.name`, and validate the options in `settings`."""
    component_class = discovery.load_component(kind, settings.name, base_class)
    options = validate_options(component_class.Options, settings.option_values, f"{SECTIONS[kind]}.")
    return ResolvedComponent(settings.name, component_class, options)
