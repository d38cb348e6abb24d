"""Collective operations over the ranks of a job: a single process, or those that `torchrun` started."""

import atexit
import json
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor
from torch import distributed as dist

from octseg.errors import OctsegError, first_line

TIMEOUT = timedelta(hours=6)
"""The timeout for a slow rank. A terminated rank is detected immediately, because its connection closes."""
EXIT_DELAY_SECONDS = 0.25
"""Gloo's threads need the GIL to free their last message, and abort the process if the interpreter is finalizing.
`destroy_process_group` would also wait for them, but under NCCL it blocks on a terminated rank."""


@dataclass(frozen=True)
class World:
    """The process group. Every rank must make the same calls in the same order. With `size=1`, they are no-ops."""

    rank: int = 0
    size: int = 1

    @property
    def is_rank_zero(self) -> bool:
        """Whether this is rank 0, which writes the run's files and decides when to stop."""
        return self.rank == 0

    def all_gather[T](self, value: T) -> list[T]:
        """Return every rank's JSON-serializable `value`. Uses CPU tensors, so no rank synchronizes with its GPU."""
        if self.size == 1:
            return [value]
        message = json.dumps(value).encode()
        max_length = self.all_reduce_max(len(message))[0]
        buffers = [torch.empty(max_length, dtype=torch.uint8) for _ in range(self.size)]
        with _translate_connection_errors():
            dist.all_gather(buffers, torch.frombuffer(bytearray(message.ljust(max_length)), dtype=torch.uint8))
        return [json.loads(buffer.numpy().tobytes()) for buffer in buffers]

    def broadcast_value[T](self, value: T) -> T:
        """Return rank 0's JSON-serializable `value`."""
        return self.all_gather(value)[0]

    def all_reduce_max(self, *values: int) -> list[int]:
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values)
        with _translate_connection_errors():
            dist.all_reduce(tensor, dist.ReduceOp.MAX)
        return tensor.tolist()

    def synchronize_devices(self, device: torch.device) -> None:
        """Poll until every rank's GPU is idle. A blocking wait for a graph replay would hang if a rank terminated."""
        if self.size > 1 and device.type == "cuda":
            event = torch.cuda.current_stream().record_event()
            while self.all_reduce_max(not event.query())[0]:
                time.sleep(0.001)

    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite the floating-point `tensors` with those of rank 0.

        Equal seeds do not ensure equal initial weights: processors may round the same random draws differently.
        """
        if self.size > 1:
            self._run_collective(tensors, lambda buffer: dist.broadcast(buffer, 0))

    def all_reduce_mean(self, tensors: Iterable[Tensor]) -> None:
        """Average the floating-point `tensors` over the ranks in place, in one call that a CUDA graph can capture."""
        if self.size > 1:
            self._run_collective(tensors, lambda buffer: dist.all_reduce(buffer.div_(self.size)))

    @torch.no_grad()
    def _run_collective(self, tensors: Iterable[Tensor], collective: Callable[[Tensor], object]) -> None:
        """Concatenate the floating-point `tensors`, apply `collective` in place, and copy the result back."""
        views = [_get_flat_view(tensor) for tensor in tensors if tensor.is_floating_point()]
        buffer = torch.cat(views)
        with _translate_connection_errors():
            collective(buffer)
        torch._foreach_copy_(views, buffer.split([len(view) for view in views]))


def _get_flat_view(tensor: Tensor) -> Tensor:
    """Return a 1D view, in memory order, of a contiguous or channels_last `tensor`."""
    return (tensor if tensor.is_contiguous() else tensor.permute(0, 2, 3, 1)).view(-1)


def get_local_world_size() -> int:
    """Return the number of ranks on this machine."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", "1"))


def init_world() -> World:
    """Initialize the process group if `torchrun` started several ranks.

    The group is never destroyed, because a script may train and then predict.
    """
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or "MASTER_ADDR" not in os.environ:
        return World()
    if not dist.is_initialized():
        use_nccl = torch.cuda.is_available() and dist.is_nccl_available()
        dist.init_process_group("cpu:gloo,cuda:nccl" if use_nccl else "gloo", timeout=TIMEOUT)
        atexit.register(time.sleep, EXIT_DELAY_SECONDS)
    return World(dist.get_rank(), dist.get_world_size())


@contextmanager
def _translate_connection_errors() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        if torch.cuda.is_available() and torch.cuda.is_current_stream_capturing():
            raise
        raise OctsegError(
            f"Another process of this job has stopped or cannot be reached: {first_line(error)}"
        ) from error
