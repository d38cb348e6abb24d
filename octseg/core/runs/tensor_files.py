"""Versioned safetensors files with a JSON header and a checksum. Nothing is ever unpickled."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from octseg.core.runtime.storage import write_atomically
from octseg.errors import OctsegError, first_line, join_truncated

FORMAT = 3
"""The file format version. Format 2 added the checksum, and format 3 the model's `band`."""


def write_tensors(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Write `tensors` and `header` atomically. The header is one metadata entry, so the bytes are deterministic."""
    cpu_tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    header_json = json.dumps({"format": FORMAT, "crc32": _compute_checksum(cpu_tensors, header), **header})
    with write_atomically(path) as partial_path:
        # `save_file` would leave its own temporary file if the process is killed.
        partial_path.write_bytes(save(cpu_tensors, {"octseg": header_json}))


def read_tensors(path: Path, hint: str = "Copy it again.") -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the header. `hint` is appended to the error message if the file is damaged."""
    try:
        with safe_open(path, "pt") as file:
            if "octseg" not in (metadata := file.metadata() or {}):
                raise ValueError("it has no octseg header")
            header = dict(json.loads(metadata["octseg"]))
            if (version := header.pop("format")) > FORMAT:
                raise OctsegError(f"{path} has a newer format ({version}) than this octseg supports. Upgrade octseg.")
            # Clone the tensors, because Windows cannot replace a file that is still memory-mapped.
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
        checksum = header.pop("crc32", None)
        if version != 1 and (version < 1 or checksum != _compute_checksum(tensors, header)):
            raise ValueError("checksum mismatch")
    except (OSError, SafetensorError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise OctsegError(f"{path} is damaged or was not written by octseg ({first_line(error)}). {hint}") from error
    return tensors, header


def describe_mismatches(stored: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> str:
    """Describe how `stored` differs from `expected` in names and shapes. Return an empty string if they match."""
    mismatches = [f"{name} is missing" for name in expected if name not in stored]
    for name, tensor in stored.items():
        if name not in expected:
            mismatches.append(f"{name} is unexpected")
        elif tensor.shape != expected[name].shape:
            mismatches.append(f"{name} has the shape {list(tensor.shape)}, not {list(expected[name].shape)}")
    return join_truncated(mismatches, 2, "; ")


def _compute_checksum(tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> str:
    """Return the hexadecimal CRC-32 of `header` and `tensors`, which must be contiguous and on the CPU."""
    crc = zlib.crc32(json.dumps(header).encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.as_strided([tensor.numel()], [1]).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
