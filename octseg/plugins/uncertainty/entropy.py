"""Monte Carlo entropy."""

import math

from octseg import Estimator, Target, Uncertainty, hookimpl


class Entropy(Estimator):
    """Entropy in nats of the mean of the Monte Carlo passes (U-SLS, Eq. 1-2)."""

    @hookimpl
    def uncertainty(self, target: Target) -> Uncertainty:
        mean = target.samples().mean(0)
        return Uncertainty(-(mean * mean.clamp(min=1e-30).log()).sum(1), math.log(target.classes))
