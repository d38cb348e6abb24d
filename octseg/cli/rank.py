"""Under `torchrun`, only rank 0 prints progress and results."""

import os


def is_rank_zero() -> bool:
    return os.environ.get("RANK", "0") == "0" or "MASTER_ADDR" not in os.environ
