"""Monte Carlo variance."""

from octseg import Estimator, Target, Uncertainty, hookimpl


class Variance(Estimator):
    """Variance of the Monte Carlo passes, summed over classes (TCUS, Eq. 4)."""

    needs_spread = True

    @hookimpl
    def uncertainty(self, target: Target) -> Uncertainty:
        samples = target.samples()
        return Uncertainty((samples - samples.mean(0)).square().mean(0).sum(1), 1 - 1 / target.classes)
