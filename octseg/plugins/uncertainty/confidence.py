"""Softmax confidence."""

from octseg import Estimator, Target, Uncertainty, hookimpl


class Confidence(Estimator):
    """One minus the largest class probability. Requires no Monte Carlo passes."""

    @hookimpl
    def uncertainty(self, target: Target) -> Uncertainty:
        return Uncertainty(1 - target.probabilities.amax(1), 1 - 1 / target.classes)
