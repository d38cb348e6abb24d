"""Capture a training step as a CUDA graph and replay it, if that is safe."""

import gc
import random
import warnings
from collections.abc import Callable, Iterable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from octseg.errors import first_line

type StepFunction = Callable[[], dict[str, Tensor]]
WARMUP_STEPS = 3


class GraphedStep:
    """Runs `WARMUP_STEPS` steps eagerly to detect side effects that a graph cannot replay, then captures the step.

    Warmup steps update the weights and a capture executes no kernels, so every call trains exactly one step.
    """

    def __init__(
        self, step_function: StepFunction, plugins: Iterable[object], report_fallback: Callable[[str], None]
    ) -> None:
        """`report_fallback` receives the reason if the step cannot be captured, after which it runs eagerly."""
        self._report_fallback = report_fallback
        self._eager_step, self._plugins = step_function, list(plugins)
        self._next_step: StepFunction = self._run_warmup_step
        self._call_count = 0
        self._stream = torch.cuda.Stream()

    def __call__(self) -> dict[str, Tensor]:
        self._call_count += 1
        return self._next_step()

    def _run_warmup_step(self) -> dict[str, Tensor]:
        if self._call_count == 1:
            gc.collect()  # frees the graph of an earlier stage, which must not happen during a capture
            torch.cuda.empty_cache()
        state_before = snapshot_host_state(self._plugins)
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream), warnings.catch_warnings(record=True) as recorded_warnings:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                metrics = self._eager_step()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.current_stream().wait_stream(self._stream)
        if self._call_count == 1:  # libraries and plugins initialize lazily in the first step
            return metrics
        reasons = [f"changes {key}" for key in find_changed_keys(state_before, snapshot_host_state(self._plugins))]
        if any("called a synchronizing" in str(warning.message) for warning in recorded_warnings):
            reasons.append("synchronizes the host with the device")
        if reasons:
            self._report_fallback(f"it {' and '.join(reasons)}")
            self._next_step = self._eager_step
        elif self._call_count == WARMUP_STEPS:
            self._next_step = self._capture_graph
        return metrics

    def _capture_graph(self) -> dict[str, Tensor]:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        generator = torch.cuda.default_generators[stream.device_index]
        generator_state = generator.clone_state()
        try:
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                metrics = self._eager_step()
        except RuntimeError as error:
            # A failed capture can leave its stream selected and the generator in capture mode.
            torch.cuda.set_stream(stream)
            generator.graphsafe_set_state(generator_state)
            self._report_fallback(f"its capture failed ({first_line(error)})")
            self._next_step = self._eager_step
        else:

            def replay_graph() -> dict[str, Tensor]:
                graph.replay()
                return metrics

            self._next_step = replay_graph
        return self._next_step()


def snapshot_host_state(plugins: Iterable[object]) -> dict[str, object]:
    """Return the state that a graph does not update: the CPU random generators and the attributes of `plugins`."""
    state: dict[str, object] = {
        "torch's CPU generator": torch.get_rng_state().numpy().tobytes(),
        "Python's generator": random.getstate(),
        "NumPy's generator": _snapshot_value(np.random.get_state()),
    }
    for plugin in plugins:
        for owner in plugin.modules() if isinstance(plugin, nn.Module) else [plugin]:
            state |= {f"{type(owner).__name__}.{name}": _snapshot_value(value) for name, value in vars(owner).items()}
    return state


def find_changed_keys(before: Mapping[str, object], after: Mapping[str, object]) -> list[str]:
    return [key for key in after if before.get(key) != after[key]]


def _snapshot_value(value: object) -> object:
    if isinstance(value, Tensor):  # a graph replays in-place updates of a device tensor, but not its reassignment
        return id(value), value._version if value.is_cpu else None
    if isinstance(value, Mapping):
        return [(key, _snapshot_value(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [_snapshot_value(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, np.random.Generator):
        return _snapshot_value(value.bit_generator.state)
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, torch.Generator):
        return value.get_state().numpy().tobytes()
    return repr(value)
