"""`evaluate`: score a run, or a directory of masks, against a dataset's labels."""

from pathlib import Path

from octseg.core.evaluation.counting import count_directory_predictions, count_run_predictions
from octseg.core.evaluation.scores import Evaluation, summarize_counts
from octseg.core.runtime.progress import ProgressCallback
from octseg.core.runtime.storage import PathLike
from octseg.errors import OctsegError


def evaluate(
    run: PathLike | None = None,
    data: PathLike | None = None,
    *,
    predictions: PathLike | None = None,
    split: str | None = None,
    confident: bool = True,
    device: str = "auto",
    progress: ProgressCallback = None,
) -> Evaluation:
    """Score `run`, or the masks in the directory `predictions`, on one split of `data`.

    `split` defaults to `test`, or to all scans if `data` has no splits. `confident` adds U-SLS-Conf for a run.
    """
    if data is not None and run is not None and predictions is None:
        return summarize_counts(
            count_run_predictions(run, data, split, confident=confident, device=device, progress=progress)
        )
    if data is not None and predictions is not None and run is None:
        return summarize_counts(count_directory_predictions(Path(predictions).expanduser(), data, split, progress))
    raise OctsegError("Pass --data, and either a run or --predictions.")
