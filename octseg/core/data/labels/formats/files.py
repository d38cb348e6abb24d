"""Size-limited reading of annotation files, and translation of parser errors."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import IO, Any

import numpy as np

from octseg.errors import OctsegError

MAX_BYTES = 64 * 2**20
MAX_JSON_CONTAINERS = 1_000_000
MAX_JSON_VALUES = 5_000_000
PREFIX_BYTES = 2**16
"""The number of bytes that suffices to detect the format of a file."""


@contextmanager
def translate_parse_errors(path: Path) -> Iterator[None]:
    """Re-raise any exception as an `OctsegError` that names `path`.

    Messages from libraries are omitted because they quote the file's content.
    """
    try:
        with np.errstate(all="ignore"):
            yield
    except OctsegError as error:
        raise OctsegError(f"{path}: {error}") from error
    except UnicodeError as error:
        raise OctsegError(f"{path} is damaged, or its text is not UTF-8. Save it again as UTF-8.") from error
    except Exception as error:  # parsers raise many exception types on corrupt files
        reason = getattr(error, "strerror", None) or "The file is damaged or truncated. Export it again"
        raise OctsegError(f"Cannot read {path}: {reason}.") from error


def read_limited(file: IO[bytes] | BufferedIOBase, max_bytes: int = MAX_BYTES) -> bytes:
    """Read and close `file`, which may be a decompressing stream. Raise if it yields more than `max_bytes`."""
    with file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise OctsegError(f"The content exceeds the limit of {max_bytes:,} bytes.")
    return data


def read_prefix_and_suffix(path: Path) -> bytes:
    """Return the first and the last `PREFIX_BYTES` of the file at `path`, concatenated without overlap."""
    with path.open("rb") as file:
        prefix = file.read(PREFIX_BYTES)
        file.seek(max(len(prefix), path.stat().st_size - PREFIX_BYTES))
        return prefix + file.read(PREFIX_BYTES)


def read_json(path: Path) -> Any:
    data = read_limited(path.open("rb"))
    if sum(map(data.count, b"[{:")) > MAX_JSON_CONTAINERS or data.count(b",") > MAX_JSON_VALUES:
        raise OctsegError(
            f"The file exceeds the limit of {MAX_JSON_VALUES:,} values, or of {MAX_JSON_CONTAINERS:,} lists, objects "
            "and fields. Export it as several files."
        )
    return json.loads(data)
