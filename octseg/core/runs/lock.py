"""The exclusive lock on a run directory, acquired before any file in it is read."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count, takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from octseg.core.runs.directory import RunDirectory
from octseg.core.runtime.storage import translate_write_errors
from octseg.errors import OctsegError


def generate_default_paths(method_name: str) -> Iterator[Path]:
    """Yield nonexistent paths `runs/<timestamp>-<method_name>[-<number>]`, for a run without `--out`."""
    stem = f"{datetime.now():%Y%m%d-%H%M%S}-{method_name}"
    paths = (Path("runs", f"{stem}-{number}" if number > 1 else stem) for number in count(1))
    return (path for path in paths if not path.exists())


@contextmanager
def lock_run_directory(paths: Iterable[Path], resume: bool = False) -> Iterator[Path]:
    """Lock and yield the first of `paths` that no other process has locked."""
    for path in paths:
        with _try_lock(RunDirectory(path), resume) as is_acquired:
            if is_acquired:
                yield path
                return
    raise OctsegError(f"Another process is training in {path}. Wait for it, or choose another --out.")


@contextmanager
def _try_lock(run_directory: RunDirectory, resume: bool) -> Iterator[bool]:
    """Create `run_directory`, try to lock it without blocking, and yield whether the caller may use it.

    If it contains no run on exit, remove the lock file and the empty directories that this call created.
    """
    path = run_directory.path
    with translate_write_errors(path):
        if path.exists() and not path.is_dir():
            raise OctsegError(f"--out {path} is a file, not a directory.")
        is_writable = os.access(run_directory.lock if run_directory.lock.exists() else path, os.W_OK)
    if resume and not is_writable and run_directory.is_finished:  # archived, or owned by another user: needs no lock
        yield True
        return
    created_directories = list(takewhile(lambda directory: not directory.exists(), [path, *path.parents]))
    lock = FileLock(run_directory.lock)
    with translate_write_errors(path):
        path.mkdir(parents=True, exist_ok=True)
        with suppress(Timeout):
            lock.acquire(timeout=0)
    if not lock.is_locked:
        yield False
        return
    try:
        if resume:
            run_directory.complete_start()
        yield True
    finally:
        with suppress(OSError):
            if not run_directory.contains_run:
                run_directory.lock.unlink()
        lock.release()
        with suppress(OSError):
            for directory in created_directories:
                directory.rmdir()
