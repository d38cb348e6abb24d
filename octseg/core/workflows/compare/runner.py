"""Train and score the runs of a comparison sequentially."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from octseg.configs.sources import SettingsTree, flatten_settings
from octseg.core.evaluation.comparison import Trial
from octseg.core.evaluation.counting import count_run_predictions
from octseg.core.runs.directory import RunDirectory
from octseg.core.runs.summary import Run
from octseg.core.runtime.progress import ProgressCallback
from octseg.core.training.setup.settings import resolve_new_settings
from octseg.core.workflows.compare.plan import Arm
from octseg.core.workflows.train import train
from octseg.errors import Interrupted, OctsegError

INPUT_SHAPE_KEYS = {"size", "batch", "augment.crop"}
"""The settings for the network's input shape. A run resolves them automatically unless they are set."""


class TrialRunner:
    """Applies the first run's automatically resolved settings to later runs, and checks that their splits match."""

    def __init__(
        self, output_directory: Path, common_settings: Mapping[str, Any], split: str, progress: ProgressCallback
    ) -> None:
        self.output_directory, self.common_settings = output_directory, common_settings
        self.split, self.progress = split, progress
        self._automatic_settings: SettingsTree = {}
        self._split_assignments: dict[tuple[str | None, int], list[tuple[str, str, str]]] = {}

    def run_trial(self, arm: Arm, label_budget: str | None, seed: int) -> Trial:
        labeled = label_budget or "all"
        relative_path = Path("runs", arm.directory_name, f"labeled-{labeled.replace('%', 'pct')}", f"seed-{seed}")
        run_directory = RunDirectory(self.output_directory / relative_path)
        run = self._train_arm(arm, label_budget, seed, run_directory)
        split_rows = run_directory.read_split()
        self._require_same_split(label_budget, seed, split_rows)
        data, device = self.common_settings["data"], self.common_settings.get("device", "auto")
        counts = count_run_predictions(run, data, self.split, device=device, progress=self.progress)
        labeled_count = sum(row["split"] == "train" and row["labeled"] == "yes" for row in split_rows)
        return Trial(arm.name, labeled, seed, labeled_count, run.steps, counts, run.shipped_step, arm.baseline)

    def _train_arm(self, arm: Arm, label_budget: str | None, seed: int, run_directory: RunDirectory) -> Run:
        # Pass every key explicitly, so that resuming rejects a stored run that differs in any setting.
        settings = resolve_new_settings([arm.settings, {"labeled": label_budget, "seed": seed}])
        requested = flatten_settings(settings.model_dump(mode="json", exclude_none=True))
        has_common_shapes = all(
            arm.settings.get(key) == self.common_settings.get(key) for key in ("size", "batch", "flatten")
        )
        inherited_keys = {"steps", "flatten"} | (INPUT_SHAPE_KEYS if has_common_shapes else set())
        inherited = {key: value for key, value in self._automatic_settings.items() if key in inherited_keys}
        if (
            "minutes" in requested
            and run_directory.contains_run
            and (stored_device := run_directory.read_settings()["device"]) != requested["device"]
        ):
            raise OctsegError(
                f"The runs in {self.output_directory} used --minutes on the device '{stored_device}', "
                f"not '{requested['device']}'. Use the same --device, or change --out."
            )
        try:
            run = train(out=run_directory.path, settings=inherited | requested, resume=True, progress=self.progress)
        except Interrupted as error:
            raise Interrupted("Stopped. Run the same command to resume the comparison.", error.signal) from error
        if "minutes" in requested:  # each run derives its step count from its measured step time
            inherited_keys.remove("steps")
        stored_settings = flatten_settings(run_directory.read_settings())
        for key in inherited_keys - requested.keys():
            self._automatic_settings.setdefault(key, stored_settings[key])
        return run

    def _require_same_split(self, label_budget: str | None, seed: int, split_rows: Sequence[Mapping[str, str]]) -> None:
        assignment = [(row["image_hash"], row["split"], row["labeled"]) for row in split_rows]
        if self._split_assignments.setdefault((label_budget, seed), assignment) != assignment:
            raise OctsegError(
                f"The data has changed between the runs in {self.output_directory}. Restore it, or change --out."
            )
