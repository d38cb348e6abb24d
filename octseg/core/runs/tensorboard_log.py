"""The run's metrics as TensorBoard events, if TensorBoard is installed."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from octseg.core.runtime.storage import translate_write_errors


class TensorBoardLog:
    """A context manager around `SummaryWriter` that flushes each row, and reports a full disk as `WriteError`."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._is_installed = find_spec("tensorboard") is not None
        self._writer: Any = None

    def __enter__(self) -> Self:
        self._excepthook, threading.excepthook = threading.excepthook, self._handle_thread_error
        return self

    def __exit__(self, *_: object) -> None:
        if self._writer:
            with suppress(OSError):  # every row has been flushed, or has raised already
                self._writer.close()
        threading.excepthook = self._excepthook

    def write_row(self, step: int, row: Mapping[str, object]) -> None:
        if not self._is_installed:
            return
        with translate_write_errors(self._directory):
            self._writer = self._writer or self._open_writer(step)
            for name, value in row.items():
                if isinstance(value, float):
                    self._writer.add_scalar(name, value, step)
            self._writer.flush()

    def _open_writer(self, step: int) -> Any:
        """Return a writer that hides the events from `step` on, which a killed process logged after its checkpoint."""
        from torch.utils.tensorboard import SummaryWriter

        # TensorBoard reads files in the order of their names, whose timestamps are whole seconds.
        if any(self._directory.glob(f"*.{int(time.time())}.*")):
            time.sleep(1)
        return SummaryWriter(self._directory, purge_step=step)

    def _handle_thread_error(self, hook_arguments: threading.ExceptHookArgs) -> None:
        """Suppress the traceback of the writer thread, whose exception `write_row` raises again."""
        if not type(hook_arguments.thread).__module__.startswith("tensorboard."):
            self._excepthook(hook_arguments)
