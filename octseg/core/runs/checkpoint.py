"""`checkpoint.safetensors`: the training state from which a run resumes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from octseg.configs.settings import Settings
from octseg.core.runs.directory import RunDirectory
from octseg.core.runs.provenance import Provenance, require_same_settings
from octseg.core.runs.tensor_files import describe_mismatches, read_tensors, write_tensors
from octseg.core.runtime.distributed import World
from octseg.errors import OctsegError

log = logging.getLogger("octseg")
type MetricsRow = dict[str, int | float | str]
TENSOR_GROUPS = ("learner", "moments", "best")
"""The tensor fields of `Checkpoint`. A tensor is stored under the key `<group>/<name>`."""
DAMAGED_CHECKPOINT_HINT = "Restore it from a copy, or delete it, and --resume starts again at step 0."


class History(BaseModel, extra="forbid"):
    step: int
    """The number of completed steps."""
    rows: list[MetricsRow]
    """The rows of `metrics.csv`."""
    sums: dict[str, float]
    """The sum of each metric over the steps since the last row."""
    best_step: int
    best_score: float | None
    misses: int
    """The number of validations since `best_step`."""
    ranks: int
    """The world size."""

    @classmethod
    def create_empty(cls, world_size: int) -> Self:
        return cls(step=0, rows=[], sums={}, best_step=0, best_score=None, misses=0, ranks=world_size)


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    history: History
    provenance: Provenance | None
    """None in files of format 1."""
    learner: dict[str, Tensor]
    moments: dict[str, Tensor]
    best: dict[str, Tensor]
    """The weights with the highest validation score so far. Empty if there are none."""

    @classmethod
    def read_file(cls, path: Path) -> Self:
        tensors, header = read_tensors(path, DAMAGED_CHECKPOINT_HINT)
        try:
            history = History.model_validate(header.get("history"))
            provenance = Provenance.model_validate(header["origin"]) if header.get("origin") else None
        except ValidationError as error:
            raise _build_damage_error(path, "its header is malformed") from error
        groups: dict[str, dict[str, Tensor]] = {group: {} for group in TENSOR_GROUPS}
        for key, tensor in tensors.items():
            group, _, name = key.partition("/")
            if group not in groups:
                raise _build_damage_error(path, f"the tensor {key} is unexpected")
            groups[group][name] = tensor
        if not _is_consistent(history, has_best_weights=bool(groups["best"])):
            raise _build_damage_error(path, "the step numbers in its history are inconsistent")
        return cls(path, history, provenance, **groups)

    def write_file(self) -> None:
        tensors = {
            f"{group}/{name}": tensor for group in TENSOR_GROUPS for name, tensor in getattr(self, group).items()
        }
        provenance = self.provenance and self.provenance.model_dump()
        write_tensors(self.path, tensors, {"history": self.history.model_dump(), "origin": provenance})

    def require_matching_weights(self, learner_state: Mapping[str, Tensor], model_state: Mapping[str, Tensor]) -> None:
        """Raise unless the names and shapes in `learner` match `learner_state`, and those in `best` `model_state`."""
        self._raise_on_mismatches(describe_mismatches(self.learner, learner_state))
        if self.best:
            self._raise_on_mismatches(describe_mismatches(self.best, model_state))

    def require_matching_moments(self, parameters: Sequence[Tensor]) -> None:
        """Raise unless the stored optimizer moments match `parameters`.

        A parameter has all of its moments, or none if it has never received a gradient. At least one must have them.
        """
        stored_indices = {name.partition(".")[0] for name in self.moments}
        expected: dict[str, Tensor] = {}
        for index, parameter in enumerate(parameters):
            if str(index) in stored_indices or not stored_indices:
                expected[f"{index}.step"] = torch.empty(())
                expected[f"{index}.exp_avg"] = expected[f"{index}.exp_avg_sq"] = parameter
        self._raise_on_mismatches(describe_mismatches(self.moments, expected))

    def _raise_on_mismatches(self, mismatches: str) -> None:
        if mismatches:
            raise OctsegError(
                f"{self.path} does not match the run's method and backbone: {mismatches}. If their code has changed, "
                f"install the version that started the run. Otherwise the file is damaged. {DAMAGED_CHECKPOINT_HINT}"
            )


def load_resume_checkpoint(run_directory: RunDirectory, settings: Settings, world: World) -> Checkpoint | None:
    """Return the run's checkpoint, or None if it has none. Perform every check that does not need the data loaded."""
    if not run_directory.checkpoint.exists():
        run_directory.require_unfinished()
        log.info("%s has no checkpoint yet, so training restarts at step 0.", run_directory.path)
        return None
    checkpoint = Checkpoint.read_file(run_directory.checkpoint)
    history = checkpoint.history
    if checkpoint.provenance:
        require_same_settings(run_directory, checkpoint.provenance, settings)
    if settings.steps and history.step >= settings.steps:
        raise _build_damage_error(
            run_directory.checkpoint, f"it is at step {history.step}, but config.toml has {settings.steps} steps"
        )
    if history.ranks != world.size:
        raise OctsegError(
            f"{run_directory.path} was started with {history.ranks} processes, not {world.size}. "
            f"Resume it with {history.ranks}."
        )
    if settings.data and not Path(settings.data).exists():
        raise OctsegError(f"The data of {run_directory.path} is not at {settings.data}. If it has moved, add --data.")
    return checkpoint


def _is_consistent(history: History, has_best_weights: bool) -> bool:
    steps = [row.get("step") for row in history.rows]
    if history.step < 1 or not all(isinstance(step, int) and 0 < step <= history.step for step in steps):
        return False
    return history.best_step in steps if has_best_weights else history.best_step == 0


def _build_damage_error(path: Path, reason: str) -> OctsegError:
    return OctsegError(f"{path} is damaged ({reason}). {DAMAGED_CHECKPOINT_HINT}")
