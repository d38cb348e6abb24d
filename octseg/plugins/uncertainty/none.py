"""No uncertainty."""

from octseg import Estimator, Target, Uncertainty, hookimpl


class NoUncertainty(Estimator):
    """Zero everywhere, so that no pixel is masked out. For ablations."""

    @hookimpl
    def uncertainty(self, target: Target) -> Uncertainty:
        return Uncertainty.zero(target)
