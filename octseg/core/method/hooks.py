"""The four hooks of a training step, and their typed dispatcher."""

from collections.abc import Mapping
from typing import Any

from octseg.core.method.types import Batch, Loss, Outputs, Source, Target, Uncertainty, Views
from octseg.core.networks.network import Network
from octseg.errors import OctsegError
from octseg.registry.hooks import hookspec
from octseg.registry.manager import create_hook_callers


class HookSpecs:
    """The hook specifications, in the order in which the training step calls them."""

    @hookspec(firstresult=True)
    def consistency_target(self, source: Source, networks: Mapping[str, Network], outputs: Outputs) -> Target:
        """Return the target of `source`, in its coordinate frame. `outputs` is empty unless `source.view` is set."""
        raise NotImplementedError

    @hookspec(firstresult=True)
    def uncertainty(self, target: Target) -> Uncertainty:
        """Return the per-pixel uncertainty of `target`."""
        raise NotImplementedError

    @hookspec(firstresult=True)
    def loss(
        self,
        batch: Batch,
        views: Views,
        outputs: Outputs,
        targets: Mapping[str, Target],
        uncertainty: Mapping[str, Uncertainty],
    ) -> Loss:
        """Return named, weighted loss terms. The trainer sums them, logs them and runs the optimizer."""
        raise NotImplementedError

    @hookspec
    def update_teacher(self, batch: Batch, networks: Mapping[str, Network]) -> None:
        """Update the teacher's weights. Called after the optimizer step, with gradients disabled."""


class HookDispatcher(HookSpecs):
    """Dispatches each hook only to the last of `plugins` that implements it.

    A missing `return` is therefore an error. By default, pluggy would fall through to the next plugin.
    """

    def __init__(self, *plugins: object) -> None:
        self._callers = create_hook_callers(HookSpecs, plugins)

    def consistency_target(self, source: Source, networks: Mapping[str, Network], outputs: Outputs) -> Target:
        return self._call_hook("consistency_target", source=source, networks=networks, outputs=outputs)

    def uncertainty(self, target: Target) -> Uncertainty:
        return self._call_hook("uncertainty", target=target)

    def loss(
        self,
        batch: Batch,
        views: Views,
        outputs: Outputs,
        targets: Mapping[str, Target],
        uncertainty: Mapping[str, Uncertainty],
    ) -> Loss:
        return self._call_hook(
            "loss", batch=batch, views=views, outputs=outputs, targets=targets, uncertainty=uncertainty
        )

    def update_teacher(self, batch: Batch, networks: Mapping[str, Network]) -> None:
        self._callers["update_teacher"](batch=batch, networks=networks)

    def _call_hook(self, hook_name: str, **arguments: object) -> Any:
        caller = self._callers[hook_name]
        result = caller(**arguments)
        if result is None:
            if not (implementations := caller.get_hookimpls()):
                raise OctsegError(f"No selected plugin implements the '{hook_name}' hook.")
            plugin_name = type(implementations[0].plugin).__name__
            raise OctsegError(f"The '{hook_name}' hook of {plugin_name} returned nothing.")
        return result
