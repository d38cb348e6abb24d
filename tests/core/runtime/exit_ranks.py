"""Rank script for `test_distributed.py`: exits while gloo's threads still wait for the GIL to free a message."""

import sys
import time

import torch

from octseg.core.runtime.distributed import init_world

time.sleep(0.2 * init_world().rank)
sys.setswitchinterval(0.3)
torch.distributed.all_reduce(torch.ones(1), async_op=True)
deadline = time.monotonic() + 0.4
while time.monotonic() < deadline:  # busy-wait, to hold the GIL
    pass
