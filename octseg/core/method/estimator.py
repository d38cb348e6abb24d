"""The base class for plugins in the `octseg.uncertainty` entry-point group."""

from typing import Any, ClassVar

from octseg.configs import options
from octseg.configs.settings import ComponentSettings
from octseg.registry.resolution import ResolvedComponent, resolve_component


class Estimator:
    """Implements the `uncertainty` hook. The target's `Source` sets the number of passes and their input noise."""

    Options: ClassVar[type[Any]] = options.Options
    needs_spread: ClassVar[bool] = False
    """Whether the estimator needs the individual Monte Carlo passes, rather than only their mean."""

    def __init__(self, options: Any) -> None:
        self.options = options


def build_estimator(estimator_settings: ComponentSettings) -> Estimator:
    estimator = resolve_estimator(estimator_settings)
    return estimator.cls(estimator.options)


def resolve_estimator(estimator_settings: ComponentSettings) -> ResolvedComponent:
    return resolve_component("uncertainty", estimator_settings, Estimator)
