"""Enable or disable `torch.compile` for a learner's networks."""

import logging
import os
from contextlib import suppress

import torch

from octseg.core.runtime.storage import get_cache_directory
from octseg.core.training.step import Learner

log = logging.getLogger("octseg")


def set_compiled(learner: Learner, compiled: bool) -> None:
    """Enable or disable compilation of `learner.networks`. The next steps build the kernels, which later runs reuse."""
    if compiled:
        log.info("Compiling the networks. This takes several minutes the first time.")
        _configure_kernel_cache()
        torch.compiler.reset()  # earlier runs in this process must not count toward the recompilation limit
    for network in learner.networks.values():
        network.set_compiled(compiled)


def _configure_kernel_cache() -> None:
    """Store torch's kernels in octseg's cache instead of a temporary directory.

    Does nothing if the user has set TORCHINDUCTOR_CACHE_DIR or the cache is not writable.
    """
    directory = get_cache_directory("kernels")
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
    is_default_location = "torchinductor_" in os.environ.get("TORCHINDUCTOR_CACHE_DIR", "torchinductor_")
    if os.access(directory, os.W_OK) and is_default_location:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(directory)
