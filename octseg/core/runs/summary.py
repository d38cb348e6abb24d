"""`summary.json`: the result of a finished run."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter

from octseg.core.runs.directory import RunDirectory
from octseg.core.runtime.distributed import World
from octseg.errors import OctsegError, first_line

log = logging.getLogger("octseg")


@dataclass(frozen=True)
class Run:
    """A finished run. It is path-like, so every function that takes a run directory accepts it."""

    path: Path
    steps: int
    """The number of completed steps, which is lower than the `steps` setting after early stopping."""
    shipped_step: int
    """The step whose weights were saved as the model."""
    val_dice: float | None
    """The saved model's mean Dice on the validation scans, or None if there are none."""
    test_dice: float | None
    """The mean Dice on the test scans. Only the demo computes it."""

    @property
    def report(self) -> Path | None:
        """The path of `report.html`, or None if it does not exist."""
        path = RunDirectory(self.path).report
        return path if path.is_file() else None

    def __fspath__(self) -> str:
        return str(self.path)


def read_summary(run_directory: RunDirectory, world: World) -> Run:
    try:
        text = world.broadcast_value(run_directory.summary.read_text("utf-8") if world.is_rank_zero else "")
        return TypeAdapter(Run).validate_python({**json.loads(text), "path": run_directory.path})
    except (OSError, ValueError, TypeError) as error:
        raise OctsegError(
            f"{run_directory.summary} is damaged ({first_line(error)}). Prediction works without it. "
            "Restore it from a copy, or train again."
        ) from error
