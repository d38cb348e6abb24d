"""Accumulate dataset validation errors, so that they are reported together."""

from collections.abc import Iterator
from contextlib import contextmanager

from octseg.errors import OctsegError, join_truncated


class Problems(list[str]):
    def add_problem(self, problem: object) -> None:
        self.append(str(problem))

    @contextmanager
    def collect_errors(self) -> Iterator[None]:
        """Record and suppress an `OctsegError` or `OSError` raised in the block."""
        try:
            yield
        except OctsegError as error:
            self.add_problem(error)
        except OSError as error:
            self.add_problem(f"Cannot read {error.filename}: {error.strerror}.")

    @property
    def unique_messages(self) -> list[str]:
        return list(dict.fromkeys(self))

    def raise_if_any(self) -> None:
        if self:
            hint = ". 'octseg check' lists them all." if len(self.unique_messages) > 10 else ""
            raise OctsegError(join_truncated(self.unique_messages, 10, "\n") + hint)
