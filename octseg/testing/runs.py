"""Helpers for complete training runs that take less than a second."""

import signal
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

import octseg
from octseg.core.data.phantom import write_phantoms

TINY_SETTINGS: dict[str, Any] = {"backbone": "unet", "size": "32x48", "batch": "2+2", "device": "cpu"}


def write_tiny_phantoms(directory: Path) -> Path:
    """Write 14 small phantoms to `directory` and return the path of their manifest."""
    return write_phantoms(directory, labeled=4, unlabeled=5, val=2, test=3, size=(48, 72))


def train_tiny_model(data: Path, out: Path, settings: Mapping[str, Any] | None = None, **arguments: Any) -> octseg.Run:
    """Call `octseg.train`, by default for 4 steps with `TINY_SETTINGS`. `arguments` override these defaults."""
    arguments = TINY_SETTINGS | ({} if "minutes" in arguments else {"steps": 4}) | arguments
    return octseg.train(data, out=out, settings=shrink_backbone(arguments["backbone"], settings), **arguments)


def shrink_backbone(backbone: str, settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return `settings` with defaults that make `unet` narrow, or disable another backbone's pretrained weights."""
    backbone = (settings or {}).get("backbone", backbone)
    keys = {option.key for description in octseg.describe(backbone) for option in description.options}
    defaults = {"backbone.width": 4} if backbone == "unet" else dict.fromkeys(keys & {"backbone.pretrained"}, False)
    return {**defaults, **(settings or {})}


def interrupt_training(data: Path, out: Path, step: int, **arguments: Any) -> None:
    """Call `train_tiny_model`, and interrupt it with SIGTERM after `step` steps."""

    def send_sigterm(progress: octseg.Progress) -> None:
        if progress.task == "Training" and progress.done == step:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(octseg.Interrupted, match=f"after step {step}"):
        train_tiny_model(data, out, progress=send_sigterm, **arguments)
