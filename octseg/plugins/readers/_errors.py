"""Error handling for readers. Library messages may quote patient data, so they are never printed or logged."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from octseg import OctsegError

LIBRARY_LOGGERS = ("nibabel.global", "pydicom", "tifffile")


class _MessageSuppressor:
    """A reference-counted context manager that suppresses warnings and `LIBRARY_LOGGERS`.

    Both are process-wide, so the first thread to enter disables them, and the last thread to exit restores them.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.thread_count = 0
        self.exit_stack = ExitStack()

    def __enter__(self) -> None:
        with self.lock:
            self.thread_count += 1
            if self.thread_count == 1:
                self.exit_stack.enter_context(warnings.catch_warnings(action="ignore"))
                for logger in map(logging.getLogger, LIBRARY_LOGGERS):
                    self.exit_stack.callback(vars(logger).update, disabled=logger.disabled, propagate=logger.propagate)
                    logger.disabled, logger.propagate = True, False

    def __exit__(self, *exc_info: object) -> None:
        with self.lock:
            self.thread_count -= 1
            if not self.thread_count:
                self.exit_stack.close()


_message_suppressor = _MessageSuppressor()


@contextmanager
def translate_read_errors(path: Path, format_name: str, extra: str | None = None) -> Iterator[None]:
    """Suppress library messages, and raise any exception as an `OctsegError` that names `path` but quotes no content.

    `format_name` includes its article ("a DICOM file"). `extra` is the package extra that installs its library.
    """
    try:
        with _message_suppressor:
            yield
    except OctsegError:
        raise
    except ImportError:
        hint = f" with [{extra}] after the source, as in '.[{extra}]'" if extra else ""
        raise OctsegError(
            f"Reading {path} requires a library that is missing. Repeat octseg's install command{hint}."
        ) from None
    except Exception as error:  # parsers raise many exception types on damaged files
        if isinstance(error, OSError) and error.filename:
            raise OctsegError(f"Cannot read {path}: {error.strerror}.") from None
        raise OctsegError(f"{path} is damaged, or is not {format_name}.") from None


@contextmanager
def suppress_read_errors(path: Path) -> Iterator[None]:
    """Suppress library messages and any exception while inspecting a header. `Reader.read` reports the error later."""
    with suppress(OctsegError), translate_read_errors(path, "readable"):
        yield


def make_mismatch_error(path: Path) -> OctsegError:
    return OctsegError(f"{path} is truncated, or its data does not match its header. Export it again.")
