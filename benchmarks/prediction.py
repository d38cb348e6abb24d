"""Time `octseg.predict`, including file I/O, beside a loop over one scan at a time."""

import time
from pathlib import Path

import numpy as np
from PIL import Image

import octseg


def make_model(data: Path, out: Path, device: str) -> Path:
    """Train the default backbone at the automatic size for 10 steps. The weights barely affect the timing."""
    settings = {"backbone.pretrained": False, "flatten": False}
    return octseg.train(data, method="supervised", out=out, steps=10, device=device, settings=settings).path


def time_octseg(run: Path, images: Path, out: Path, device: str) -> float:
    """Return the elapsed seconds, including model loading and excluding imports."""
    import timm  # noqa: F401

    predict = octseg.predict  # attribute access triggers the lazy import
    start_time = time.perf_counter()
    predict(run, images, out, device=device)
    return time.perf_counter() - start_time


def time_plain(run: Path, images: Path, out: Path, device: str) -> float:
    import timm  # noqa: F401
    import torch

    from benchmarks.plain import build_backbone, run_network
    from octseg.core.runs.tensor_files import read_tensors

    start_time = time.perf_counter()
    weights, card = read_tensors(run / "model.safetensors")
    network = build_backbone(
        card["backbone"].pop("name"), card["backbone"], len(card["classes"]["names"]), card["scales"]
    )
    network.load_state_dict({name.removeprefix("backbone."): tensor for name, tensor in weights.items()})
    network.to(device).eval()
    out.mkdir()
    for path in images.iterdir():
        image = Image.open(path).convert("L")
        pixels = np.asarray(image.resize(card["size"][::-1], Image.Resampling.BILINEAR), np.float32) / 255
        with torch.no_grad():
            x = (torch.from_numpy(pixels)[None, None].to(device) - 0.25) / 0.25
            logits = (run_network(network, x)[0] + run_network(network, x.flip(3))[0].flip(3)) / 2
            logits = torch.nn.functional.interpolate(logits, image.size[::-1], mode="bilinear")
        Image.fromarray(logits.argmax(1)[0].byte().cpu().numpy()).save(out / path.name)
    return time.perf_counter() - start_time
