"""The benchmark workloads."""

from dataclasses import dataclass, field, replace
from typing import Any

import octseg


@dataclass(frozen=True)
class Workload:
    method: str
    backbone: str
    size: tuple[int, int]
    classes: int
    gpu_batch: tuple[int, int]
    cpu_batch: tuple[int, int]
    backbone_options: dict[str, Any] = field(default_factory=dict)
    uncertainty: str | None = None

    def get_batch_size(self, device: str) -> tuple[int, int]:
        return self.cpu_batch if device == "cpu" else self.gpu_batch


FROM_SCRATCH = {"pretrained": False}
TINY = {"encoder": "convnext_tiny"}
A = Workload("tcus", "denseunet", (248, 248), 2, (6, 6), (2, 2), FROM_SCRATCH | {"encoder": "densenet161"})
B = Workload("uamt", "unet", (256, 256), 4, (12, 12), (2, 2))
C = Workload("usls", "denseunet-lite", (1024, 200), 9, (1, 1), (1, 1))


def build_workloads() -> dict[str, Workload]:
    """Return A, B and C, their two approximations, every method on B's network, and the other backbones."""
    workloads = {"A": A, "B": B, "C": C, "A-shared": replace(A, uncertainty="shared-trunk")}
    workloads["C-cached"] = replace(C, method="usls-cached")
    workloads |= {
        method.name: replace(B, method=method.name)
        for method in octseg.components("methods")
        if method.distribution == "octseg"
    }
    workloads["timm-unet"] = replace(B, method="tcus", backbone="timm-unet", backbone_options=FROM_SCRATCH)
    workloads["default"] = replace(B, method="strip-match", backbone="slim-unet", backbone_options=FROM_SCRATCH | TINY)
    workloads["smp"] = replace(B, backbone="smp", backbone_options=FROM_SCRATCH)
    return workloads
