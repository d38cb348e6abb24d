"""The layout and lifecycle of a run directory."""

import csv
import re
import shlex
import shutil
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import tomli_w

from octseg.configs.settings import Settings
from octseg.configs.sources import FORMAT_VERSION, SettingsTree, read_config, read_toml
from octseg.core.runtime.storage import (
    get_partial_path,
    translate_write_errors,
    write_atomically,
    write_csv,
    write_text,
)
from octseg.errors import OctsegError, first_line, join_truncated

RESTORE_HINT = "Restore it from a copy, or train again."
SPLIT_COLUMN_PATTERNS = {
    "image": r"(?s).+",
    "group": r"\d+",
    "split": "train|val|test",
    "labeled": "yes|no",
    "image_hash": "h[0-9a-f]{24}",
    "label_hash": "(h[0-9a-f]{24})?",
}
"""The columns of `split.csv`, each with the regular expression that its values must match."""


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.toml"
        self.split = path / "split.csv"
        self.metrics = path / "metrics.csv"
        self.model = path / "model.safetensors"
        self.checkpoint = path / "checkpoint.safetensors"
        self.summary = path / "summary.json"
        self.overlay = path / "overlay.png"
        self.report = path / "report.html"
        self.phantoms = path / "phantoms"
        self.tensorboard = path / "tensorboard"
        self.lock = path / ".lock"
        self._unfinished_marker = path / ".unfinished"
        self._pending_config = path / ".config.toml.next"

    @property
    def resume_hint(self) -> str:
        return f"Continue with: octseg train --resume --out {shlex.quote(str(self.path))}"

    @property
    def contains_run(self) -> bool:
        """Whether a run is stored here. If `config.toml` is damaged, the model file and `split.csv` identify one."""
        return _has_prefix(self.config, "format = ") or (
            self.model.exists() and _has_prefix(self.split, ",".join(SPLIT_COLUMN_PATTERNS))
        )

    @property
    def is_finished(self) -> bool:
        return self.contains_run and self.summary.exists()

    def require_available(self, overwrite: bool) -> None:
        """Raise if a new run would replace existing files. `overwrite` permits replacing only another run."""
        if self.contains_run:
            if not overwrite:
                raise OctsegError(f"{self.path} already contains a run. Add --resume or --overwrite, or change --out.")
        elif existing_names := [path.name for path in (*self._list_outputs(), self.config) if path.exists()]:
            raise OctsegError(
                f"{self.path} is not a run, but contains {join_truncated(existing_names)}. Choose another --out."
            )

    def require_unfinished(self) -> None:
        """Raise if the run is finished but has no summary, since restarting it would overwrite its model."""
        if self.model.exists() and self.overlay.exists() and not self._unfinished_marker.exists():
            raise OctsegError(
                f"{self.path} has finished, but summary.json is missing. Prediction works without it. "
                "Restore it from a copy, or train again with --overwrite."
            )

    def require_data_outside_phantoms(self, data_files: Iterable[Path]) -> None:
        """Raise if any of `data_files` is inside `phantoms/`, which a new run deletes."""
        if self.phantoms.exists() and any(
            file.resolve().is_relative_to(self.phantoms.resolve()) for file in data_files
        ):
            raise OctsegError(f"--overwrite would remove {self.phantoms}, which contains the data. Change --out.")

    def start_run(
        self, settings: Settings, split_rows: Sequence[Mapping[str, str]], phantom_directory: Path | None
    ) -> None:
        """Write the initial files of a new run. A previous run stays intact until `settings` are on disk."""
        tree = {"format": FORMAT_VERSION, **settings.model_dump(mode="json", exclude_none=True)}
        write_text(self._pending_config, tomli_w.dumps(tree))
        self.complete_start()
        with translate_write_errors(self.path):
            self._unfinished_marker.touch()
        write_csv(self.split, split_rows)
        if phantom_directory:
            _copy_directory(phantom_directory, self.phantoms)

    def complete_start(self) -> None:
        """If a new run's config is pending, delete the previous run's outputs (and no other file), then activate it."""
        if not self._pending_config.exists():
            return
        with translate_write_errors(self.path):
            for path in self._list_outputs():
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                path.unlink(missing_ok=True)
            self._pending_config.replace(self.config)

    def update_settings(self, settings: Mapping[str, object]) -> None:
        """Write the top-level `settings` that differ from `config.toml`, such as the path of moved data."""
        stored = self.read_settings()
        if changed := {key: value for key, value in settings.items() if stored.get(key) != value}:
            write_text(self.config, tomli_w.dumps(read_toml(self.config) | changed))

    def remove_temporary_files(self) -> None:
        """Delete a finished run's checkpoint and marker file, and the partial files that killed processes left."""
        for path in (
            self.checkpoint,
            self._unfinished_marker,
            *map(get_partial_path, (*self._list_outputs(), self.config, self._pending_config)),
        ):
            with suppress(OSError):
                path.unlink()

    def read_settings(self) -> SettingsTree:
        """Return the unvalidated content of `config.toml`. Raise if a key that every release writes is missing."""
        try:
            tree = read_config(self.config) if self.config.is_file() else {}
        except OctsegError as error:
            raise OctsegError(f"{error}\nIf the file is damaged: {RESTORE_HINT}") from error
        if missing_keys := [key for key in ("steps", "size", "batch", "method", "backbone") if key not in tree]:
            raise OctsegError(f"{self.config} is damaged: it is missing {join_truncated(missing_keys)}. {RESTORE_HINT}")
        return tree

    def read_split(self) -> list[dict[str, str]]:
        return _read_rows(self.split, "the run's training scans", SPLIT_COLUMN_PATTERNS)

    def read_metrics(self) -> list[dict[str, str]]:
        return _read_rows(self.metrics, "the run's losses and scores", {})

    def _list_outputs(self) -> list[Path]:
        """Return the output paths in deletion order: each file precedes those that it depends on."""
        files = self.summary, self.checkpoint, self.model, self.metrics, self.overlay, self.report, self.split
        return [*files, self.phantoms, self.tensorboard]


def _copy_directory(source: Path, target: Path) -> None:
    """Copy recursively and stop at the first error. `shutil.copytree` would continue and report every error."""
    for file in filter(Path.is_file, source.rglob("*")):
        with write_atomically(target / file.relative_to(source), durable=False) as partial_path:
            shutil.copyfile(file, partial_path)


def _has_prefix(path: Path, prefix: str) -> bool:
    """Return whether `path` is a file whose content starts with `prefix`."""
    try:
        return path.is_file() and path.read_bytes().startswith(prefix.encode())
    except OSError as error:
        raise OctsegError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error


def _read_rows(path: Path, description: str, column_patterns: Mapping[str, str]) -> list[dict[str, str]]:
    """Read a CSV file, and validate each required column against its regular expression in `column_patterns`.

    `description` names the file's content in the error message.
    """
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file))
        if column_patterns and not rows:
            raise ValueError("it has no rows")
        for row_number, row in enumerate(rows, 1):
            for column, pattern in column_patterns.items():
                if row.get(column) is None or not re.fullmatch(pattern, row[column]):
                    raise ValueError(f"row {row_number} has no valid '{column}'")
    except (OSError, ValueError, csv.Error) as error:
        raise OctsegError(
            f"Cannot read {path}, which records {description}: {first_line(error)}. {RESTORE_HINT}"
        ) from error
    return rows
