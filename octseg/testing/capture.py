"""Check, without a GPU, whether a training step can be captured as a CUDA graph."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from octseg.core.runtime.device import Hardware
from octseg.core.training.cuda_graph import find_changed_keys, snapshot_host_state
from octseg.testing.steps import Overrides, make_inputs, make_learner, record_step

CAPTURE_HINT = (
    "See 'CUDA graph compatibility' in octseg's docs/reference/plugin-api.md, or set `eager = True` in the contract."
)
DEVICE_SAMPLERS = (torch._sample_dirichlet, torch._standard_gamma, torch.binomial)
"""Used by torch's Beta, Dirichlet, Gamma and Binomial. They can be captured, but have no meta device kernels."""


class HostCopyGuard(torch.overrides.TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Iterable[type],
        args: Iterable[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func in (torch.tensor, torch.as_tensor):
            raise AssertionError(
                f"A CUDA graph cannot copy from the host, as torch.{func.__name__} does. {CAPTURE_HINT}"
            )
        if func in DEVICE_SAMPLERS:
            return torch.empty_like(next(iter(args)))
        return func(*args, **(kwargs or {}))


def require_capturable(method: str, settings: Overrides) -> None:
    """Raise AssertionError if a step of `method` cannot be captured.

    The step runs on the meta device, which stores no data. It therefore fails on a host read, a data-dependent shape
    or an unintended CPU tensor.
    """
    record_step(method, settings=settings)  # raises unrelated errors first, so that they are not misreported
    learner = make_learner(method, settings=settings, hardware=Hardware(torch.device("meta"), bfloat16=False))
    for stage in learner.method.stages:
        learner.begin_stage(stage)
        inputs = make_inputs(stage, device="meta")
        optimizer = torch.optim.SGD(learner.networks[stage.trains[0]].parameters())
        state_before = snapshot_host_state(learner.plugins)
        try:
            with HostCopyGuard():
                learner.step(stage, inputs, optimizer)
        except (RuntimeError, TypeError) as error:
            raise AssertionError(f"The step reads tensor values on the host. {CAPTURE_HINT}") from error
        if changed_keys := find_changed_keys(state_before, snapshot_host_state(learner.plugins)):
            raise AssertionError(
                f"The step changes {' and '.join(changed_keys)}, which a CUDA graph cannot replay. "
                f"Sample on the device, and update buffers in place, as with copy_ or lerp_. {CAPTURE_HINT}"
            )
