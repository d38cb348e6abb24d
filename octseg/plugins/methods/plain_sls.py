"""The U-SLS paper's baseline without uncertainty."""

from octseg import Task
from octseg.plugins.methods.usls import SoftLabelOptions, Usls, UslsOptions


class PlainSls(Usls):
    """U-SLS with alpha = 0: all of the teacher's pseudo-labels have the same weight."""

    Options = SoftLabelOptions  # type: ignore[assignment]
    estimator = None  # type: ignore[assignment]

    def __init__(self, options: SoftLabelOptions, task: Task) -> None:
        super().__init__(UslsOptions(alpha=0, **dict(options)), task)
