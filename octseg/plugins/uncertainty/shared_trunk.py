"""Monte Carlo variance at a fraction of the cost."""

from dataclasses import replace

from octseg import Target, Uncertainty, add_noise, hookimpl
from octseg.plugins.uncertainty.variance import Variance


class SharedTrunk(Variance):
    """Variance of passes that reuse one noisy input, so that the layers before the first dropout run once.

    It measures the variance from dropout, but not that from input noise. The speedup is largest for a backbone with
    late dropout (denseunet, timm-unet), and there is none for one with dropout in its encoder (unet, denseunet-lite).
    """

    @hookimpl
    def uncertainty(self, target: Target) -> Uncertainty:
        source = target.source
        noisy_source = replace(source, images=add_noise(source.images, source.pass_noise), pass_noise=0.0)
        return super().uncertainty(Target(noisy_source, target.network))
