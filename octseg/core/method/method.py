"""The base classes for plugins in the `octseg.methods` entry-point group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from torch import Tensor, nn

from octseg.configs import options
from octseg.configs.settings import ComponentSettings, LossSettings
from octseg.core.method.losses import compute_supervised_loss
from octseg.core.method.types import Batch, Stage, Views
from octseg.core.networks.network import Network, ema
from octseg.errors import OctsegError
from octseg.registry.hooks import hookimpl
from octseg.registry.resolution import ResolvedComponent, resolve_component


@dataclass(frozen=True)
class Task:
    """The properties of the run that are available to a method."""

    class_pixels: Tensor
    """Pixel counts of shape (labeled scans, classes)."""
    loss: LossSettings
    flips: bool = True
    """Whether training flips scans horizontally, which requires that no class depends on left or right."""

    @property
    def classes(self) -> int:
        return self.class_pixels.shape[1]


class Method(nn.Module):
    """A semi-supervised training method: its views, its `loss` hook, and any other hooks that it overrides.

    Keep state in buffers and update it in place, so that it is checkpointed and works inside a CUDA graph.
    """

    Options: ClassVar[type[Any]] = options.Options
    networks: ClassVar[tuple[str, ...]] = ("student",)
    """The network names. Each network is built from the selected backbone and initialized independently."""
    estimator: ClassVar[str | None] = None
    """The default uncertainty estimator. With None, all uncertainty is zero and `--uncertainty` is rejected."""
    scales: int = 1
    """The number of output heads that the backbone must have."""
    needs_dropout: bool = False
    """Whether the method's Monte Carlo passes would be identical without dropout in the backbone."""
    stages: Sequence[Stage] = (Stage(),)

    def __init__(self, options: Any, task: Task) -> None:
        super().__init__()
        self.options, self.task = options, task

    def add_layers(self, networks: Mapping[str, Network]) -> None:
        """Create auxiliary layers that depend on a network's `widths`. They are trained, but not saved in the model."""

    def views(self, batch: Batch) -> Views:
        """Return the named student inputs and target sources for `batch`."""
        raise NotImplementedError

    def supervised(
        self, scales: Tensor | Sequence[Tensor], labels: Tensor, class_weights: Tensor | None = None
    ) -> Tensor:
        """Return the run's supervised loss, averaged over `scales`: the logits of one scale, or a sequence of them."""
        scales = [scales] if isinstance(scales, Tensor) else scales
        return compute_supervised_loss(scales, labels, self.task.loss, class_weights)


class EmaMethod(Method):
    """A method whose teacher is the exponential moving average of its student. Its options need a `decay`."""

    networks = ("student", "teacher")
    stages: Sequence[Stage] = (Stage(copies={"teacher": "student"}),)

    @hookimpl
    def update_teacher(self, batch: Batch, networks: Mapping[str, Network]) -> None:
        if not hasattr(self.options, "decay"):
            raise OctsegError(f"{type(self).__name__} is an EmaMethod, so its Options need a `decay`, such as 0.99.")
        ema(networks["teacher"], networks["student"], self.options.decay, batch.step)


def resolve_method(method_settings: ComponentSettings) -> ResolvedComponent:
    return resolve_component("methods", method_settings, Method)
