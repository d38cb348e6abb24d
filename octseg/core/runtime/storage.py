"""Atomic file writes, overwrite checks, and cache paths and keys."""

import csv
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from octseg.errors import OctsegError, first_line, join_truncated

type PathLike = str | os.PathLike[str]


class WriteError(OctsegError):
    """The disk is full, or the path is not writable."""


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of `OCTSEG_CACHE`, or of the user's cache directory if that is unset."""
    return Path(os.environ.get("OCTSEG_CACHE") or user_cache_path("octseg")).expanduser() / name


def compute_fingerprint(*values: object) -> str:
    """Return a 24-digit hexadecimal hash of `repr(values)`. For plain values, it is the same in every process."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:24]


@contextmanager
def translate_write_errors(target: Path | str) -> Iterator[None]:
    """Convert an `OSError` to a `WriteError` that names `target`."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or first_line(error)
        raise WriteError(f"Cannot write {target}: {reason}. Free some space or choose another directory.") from error


def require_absent(paths: Iterable[Path], overwrite: bool) -> None:
    """Raise if any of `paths` exists, unless `overwrite` is set."""
    if not overwrite and (existing_paths := [path for path in paths if path.exists()]):
        verb = "exist" if len(existing_paths) > 1 else "exists"
        raise OctsegError(f"{join_truncated(existing_paths, 3)} {verb} already. Add --overwrite, or change --out.")


def get_partial_path(path: Path) -> Path:
    """Return the temporary path that `write_atomically` uses for `path`."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def write_atomically(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` on success. `durable` calls fsync, to survive a power failure."""
    partial_path = get_partial_path(path)
    try:
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial_path
            if durable:
                with partial_path.open("rb+") as file:
                    os.fsync(file.fileno())
            partial_path.replace(path)
    finally:
        with suppress(OSError):
            partial_path.unlink()


def write_text(path: Path, text: str) -> None:
    with write_atomically(path) as partial_path:
        partial_path.write_text(text, "utf-8")


def write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    """Write `rows` with their keys as columns, in order of first appearance. Spreadsheet formulas are escaped."""
    with (
        write_atomically(path) as partial_path,
        partial_path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        columns = list({key: None for row in rows for key in row})
        csv.writer(file).writerows(
            map(escape_formula, cells) for cells in [columns, *(map(row.get, columns) for row in rows)]
        )


def escape_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell
