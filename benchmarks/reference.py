"""MONAI's metrics, against which ours are tested and timed."""

from types import ModuleType

import torch


def import_monai_metrics() -> ModuleType:
    # MONAI 1.6 decorates two classes of an unrelated network with this, which torch 2.16 no longer has.
    vars(torch.jit).setdefault("interface", lambda cls: cls)
    from monai import metrics

    return metrics
