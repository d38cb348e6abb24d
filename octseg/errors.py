"""User-facing exceptions, and helpers that format their messages."""

from collections.abc import Iterable


class OctsegError(Exception):
    """An error in the settings, the data or the environment. The message names the cause and the fix."""


class Interrupted(KeyboardInterrupt):
    """Training stopped on a signal, after saving a checkpoint."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message)
        self.signal = signal


def join_truncated(items: Iterable[object], limit: int = 5, separator: str = ", ") -> str:
    """Join the first `limit` items with `separator`, and append the number of omitted items."""
    texts = [str(item) for item in items]
    omitted = [f"and {len(texts) - limit} more"] if len(texts) > limit else []
    return separator.join(texts[:limit] + omitted)


def first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`, or its type name if the message is empty."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
