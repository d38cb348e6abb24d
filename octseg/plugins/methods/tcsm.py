"""TCSM_v2, on which TCUS builds."""

from octseg import Task
from octseg.plugins.methods.tcus import ConsistencyOptions, Tcus, TcusOptions


class Tcsm(Tcus):
    """Transformation-consistent mean teacher (TCSM_v2): TCUS at one scale, without uncertainty."""

    Options = ConsistencyOptions  # type: ignore[assignment]
    estimator = None  # type: ignore[assignment]

    def __init__(self, options: ConsistencyOptions, task: Task) -> None:
        super().__init__(TcusOptions(scales=1, **dict(options)), task)
