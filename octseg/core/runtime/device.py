"""Select the device and precision, and seed the random number generators."""

import ctypes
import os
import platform
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch

from octseg.core.runtime.distributed import World, get_local_world_size
from octseg.core.runtime.thread_balancer import ThreadBalancer
from octseg.errors import OctsegError


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    bfloat16: bool
    world: World = field(default_factory=World)
    thread_balancer: ThreadBalancer = field(default_factory=ThreadBalancer, compare=False)

    @property
    def precision_name(self) -> str:
        return "bfloat16" if self.bfloat16 else "float32"

    @property
    def is_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def memory_format(self) -> torch.memory_format:
        """`channels_last`, except on MPS, where some torch releases compute wrong BatchNorm gradients with it."""
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    @property
    def pixels_per_pass(self) -> int:
        """The pixel count of one inference batch, sized to saturate a GPU or to roughly fit a CPU's cache."""
        return 2**17 if self.is_cpu else 2**21

    def set_seed(self, seed: int) -> None:
        """Seed the generators of the CPU and of `device`. `torch.manual_seed` seeds every backend, which is slow."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            torch.cuda.default_generators[self.device.index].manual_seed(seed)
        elif self.device.type == "mps":
            torch.mps.manual_seed(seed)

    @contextmanager
    def fork_rng(self, seed: int) -> Iterator[None]:
        """Seed the generators with `seed` inside the block, and restore their previous state on exit."""
        device_indices = [self.device.index] if self.device.type == "cuda" else []
        with torch.random.fork_rng(device_indices, device_type="cuda"):
            self.set_seed(seed)
            yield

    def synchronize_device(self) -> None:
        if not self.is_cpu:
            torch.accelerator.synchronize(self.device)


def select_hardware(device: str = "auto", precision: str = "auto", world: World | None = None) -> Hardware:
    selected_device = _select_device(device)
    if selected_device.type == "cuda":
        torch.cuda.set_device(selected_device)
        torch.cuda.init()
    else:
        _retain_freed_memory()
    bfloat16 = _has_native_bfloat16(selected_device) if precision == "auto" else precision == "bfloat16"
    return Hardware(selected_device, bfloat16, world or World())


@contextmanager
def translate_memory_errors(get_hint: Callable[[], str]) -> Iterator[None]:
    """Convert any backend's out-of-memory error to an `OctsegError` whose message ends with `get_hint()`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        message_match = re.search("allocate memory|out of memory|not enough memory|ALLOC_FAILED", str(error))
        if not (message_match or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        raise OctsegError(f"The device ran out of memory. {get_hint()}") from error


def resolve_device_name(name: str) -> str:
    """Resolve `auto` to the first available of `cuda`, `mps` and `cpu`. Return any other `name` unchanged."""
    if name != "auto":
        return name
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def _select_device(name: str) -> torch.device:
    name = resolve_device_name(name)
    if not re.fullmatch(r"cpu|mps|cuda(:(0|[1-9]\d?))?", name):
        raise OctsegError(f"Unknown device '{name}'. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if get_local_world_size() > 1 and name != "cpu":
        if name != "cuda" or get_local_world_size() > torch.cuda.device_count():
            raise OctsegError(
                f"Each of the {get_local_world_size()} processes needs a separate CUDA device. "
                "Use --device cuda with at most one process per GPU, or --device cpu."
            )
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) < torch.cuda.device_count():
        return device if ":" in name else torch.device("cuda", torch.cuda.current_device())
    if name == "cpu" or (name == "mps" and torch.backends.mps.is_available()):
        return device
    raise OctsegError(f"The device '{name}' is not available on this machine. Use --device auto or --device cpu.")


def _has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 in hardware. Emulated bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _retain_freed_memory() -> None:
    """Stop glibc from returning large freed blocks to the kernel, which causes page faults on every step."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4  # parameter numbers from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(m_mmap_max, 0)
        libc.mallopt(m_trim_threshold, -1)
