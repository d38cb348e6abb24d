"""Faster dropout for the CPU, where torch generates one random number per element on a single thread."""

import torch
from torch import Tensor, nn

LEVEL_COUNT = 2**16


class BitDropout(nn.Dropout):
    """Splits each 64-bit random number among four elements, which rounds `p` to a multiple of 1 / 65,536."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 0.99 and input.is_cpu) or torch.compiler.is_compiling():
            return super().forward(input)
        dropped_levels = round(self.p * LEVEL_COUNT)
        samples = torch.empty(-(-input.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        samples = samples.as_strided(input.shape, torch.empty_like(input, device="meta").stride())
        keep_mask = samples.ge_(dropped_levels - LEVEL_COUNT // 2).to(input.dtype)
        return input * keep_mask.mul_(LEVEL_COUNT / (LEVEL_COUNT - dropped_levels))


def replace_dropout_modules(network: nn.Module) -> None:
    """Replace every `nn.Dropout` in `network` with a `BitDropout`."""
    for name, module in list(network.named_modules()):
        if type(module) is nn.Dropout:
            network.set_submodule(name, BitDropout(module.p))
