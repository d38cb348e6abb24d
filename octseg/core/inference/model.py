"""A trained model that predicts at each scan's native size."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import batched, groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from octseg.configs.settings import ComponentSettings
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.scans.pixels import Uint8Array, resize_scan, to_uint8
from octseg.core.inference.layers import decode_ordered_labels, locate_boundaries
from octseg.core.method.estimator import build_estimator
from octseg.core.method.hooks import HookDispatcher
from octseg.core.method.types import Source, Target
from octseg.core.networks.network import Network, mirrored
from octseg.core.runs.model_file import ModelCard as ModelCard
from octseg.core.runs.model_file import find_model, read_model
from octseg.core.runs.tensor_files import write_tensors
from octseg.core.runtime.device import select_hardware, translate_memory_errors
from octseg.core.runtime.storage import PathLike
from octseg.core.runtime.threads import BUFFER_SIZE, WORKER_COUNT
from octseg.core.transforms.flatten import Flattening, apply_band
from octseg.errors import OctsegError

NATIVE_PIXELS_PER_CHUNK = 2**22
OUTSIDE_LOGIT = -10.0
"""The logit of each foreground class outside the band, where that of the background is 0."""


@dataclass(frozen=True)
class Prediction:
    labels: Uint8Array
    """(H, W) class indices at the scan's native size."""
    logits: Tensor
    """(C, h, w) logits of the whole scan, at a reduced size."""
    uncertainty: NDArray[np.float32] | None = None
    """(H, W) values from 0 to 1, as a fraction of the estimator's upper bound."""
    boundaries: NDArray[np.float32] | None = None
    """(layer, top or bottom, W) depths in pixels from the scan's top edge, NaN where a declared layer is absent."""


class Model:
    def __init__(self, network: Network, card: ModelCard) -> None:
        self.network, self.card = network, card

    @property
    def classes(self) -> ClassMap:
        return self.card.classes

    def predict(self, array: ArrayLike) -> NDArray[Any]:
        """Return the mask for `array`: a B-scan (H, W), an RGB image of one (H, W, 3), or a stack (B-scan, H, W).

        The mask uses the pixel values of the training masks, and has a last axis of length 3 if those are RGB.
        """
        pixels = np.asarray(array)
        pixels = pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] == 1 else pixels
        if pixels.ndim == 3 and pixels.shape[2] in (3, 4):
            pixels = np.asarray(
                Image.fromarray(pixels if pixels.dtype == np.uint8 else to_uint8(pixels[..., :3])).convert("L")
            )
        if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "buif":
            raise OctsegError(
                f"Expected a numeric array of shape (H, W) or (B-scan, H, W), not {pixels.dtype} {pixels.shape}."
            )
        results = self.segment(enumerate(pixels.reshape(-1, *pixels.shape[-2:])))
        masks = np.stack([np.asarray(self.classes.render_mask(prediction.labels)) for _, prediction in results])
        return masks[0] if pixels.ndim == 2 else masks

    def segment[Key](
        self, scans: Iterable[tuple[Key, NDArray[Any]]], uncertainty: str | None = None
    ) -> Iterator[tuple[Key, Prediction]]:
        """Yield (key, prediction) for each (key, B-scan) in `scans`, in batches. `uncertainty` names an estimator."""
        hooks = HookDispatcher(build_estimator(ComponentSettings(name=uncertainty))) if uncertainty else None
        hardware, size = self.network.hardware, self.card.scan_size

        def preprocess_scan(keyed_scan: tuple[Key, NDArray[Any]]) -> tuple[Key, tuple[int, ...], Uint8Array]:
            return keyed_scan[0], keyed_scan[1].shape, resize_scan(to_uint8(keyed_scan[1]), size)

        with ThreadPoolExecutor(WORKER_COUNT) as pool:
            stream = pool.map(preprocess_scan, scans, buffersize=BUFFER_SIZE)
            for batch in batched(stream, max(1, hardware.pixels_per_pass // math.prod(self.card.size)), strict=False):
                keys, native_shapes, resized_scans = zip(*batch, strict=True)
                with translate_memory_errors(lambda: "Free some memory, or use --device cpu."):
                    predictions = self._predict_batch(np.stack(resized_scans), native_shapes, hooks)
                yield from zip(keys, predictions, strict=True)

    def compute_logits(self, images: Tensor, infer: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the (N, C, h, w) logits of (N, 1, h, w) `images` at `card.scan_size`. `infer` runs the network."""
        inputs, flattening = apply_band(images, self.card.band)
        return _restore_logits(self._run_network(inputs, infer), flattening)

    def embed_scans(self, scans: Uint8Array) -> NDArray[np.float32]:
        """Return (N, F) features for (N, h, w) `scans` at `card.scan_size`."""
        inputs, _ = apply_band(self._to_images(scans), self.card.band)
        return self.network.embed_images(inputs).cpu().numpy()

    def save_weights(self, path: Path, weights: Mapping[str, Tensor] | None = None) -> None:
        write_tensors(path, weights or self.network.state_dict(), self.card.model_dump(mode="json"))

    def _to_images(self, scans: Uint8Array) -> Tensor:
        """Return (N, h, w) `scans` as (N, 1, h, w) images in [0, 1] on the network's device."""
        return torch.from_numpy(scans).to(self.network.hardware.device)[:, None] / 255

    def _run_network(self, inputs: Tensor, infer: Callable[[Tensor], Tensor]) -> Tensor:
        return mirrored(infer, inputs) if self.card.mirror else infer(inputs)

    def _predict_batch(
        self, scans: Uint8Array, native_shapes: Sequence[tuple[int, ...]], hooks: HookDispatcher | None
    ) -> list[Prediction]:
        inputs, flattening = apply_band(self._to_images(scans), self.card.band)
        network_logits = self._run_network(inputs, self.network.infer)
        logits = _restore_logits(network_logits, flattening)
        labels: list[Any] = []
        boundaries: list[Any] = []
        for chunk_logits in _resize_to_native(logits, native_shapes):
            order = self.card.layers
            chunk_labels = decode_ordered_labels(chunk_logits, order) if order else chunk_logits.max(1).indices
            labels += list(chunk_labels.byte().cpu().numpy())
            if order:
                boundaries += list(locate_boundaries(chunk_logits, chunk_labels, order).cpu().numpy())
            else:
                boundaries += [None] * len(chunk_logits)
        uncertainties: list[Any] = [None] * len(scans)
        if hooks:
            maps = self._estimate_uncertainty(inputs, network_logits, hooks)
            chunks = _resize_to_native(flattening.restore_maps(maps, 0.0) if flattening else maps, native_shapes)
            uncertainties = [uncertainty for chunk in chunks for uncertainty in chunk[:, 0].clamp(0, 1).cpu().numpy()]
        return list(map(Prediction, labels, logits, uncertainties, boundaries, strict=True))

    def _estimate_uncertainty(self, inputs: Tensor, logits: Tensor, hooks: HookDispatcher) -> Tensor:
        """Return the (N, 1, h, w) uncertainty of the network's `inputs`, as a fraction of the estimator's bound."""
        with torch.no_grad(), self.network.hardware.fork_rng(0):
            return hooks.uncertainty(Target(Source(inputs), self.network, lambda: logits.softmax(1))).share[:, None]


def _restore_logits(logits: Tensor, flattening: Flattening | None) -> Tensor:
    """Return the network's `logits` in the frame of the scans. Pixels outside the band are background."""
    if not flattening:
        return logits
    is_foreground = torch.arange(logits.shape[1], device=logits.device)[:, None, None] > 0
    return flattening.restore_maps(logits, is_foreground * OUTSIDE_LOGIT)


def _resize_to_native(maps: Tensor, native_shapes: Sequence[tuple[int, ...]]) -> Iterator[Tensor]:
    """Resize (N, C, h, w) `maps` to `native_shapes`, and yield chunks of consecutive maps with the same shape."""
    start = 0
    for shape, group in groupby(native_shapes):
        count = len(list(group))
        for chunk in maps[start : start + count].split(max(1, NATIVE_PIXELS_PER_CHUNK // math.prod(shape))):
            yield functional.interpolate(chunk, shape, mode="bilinear", align_corners=False)
        start += count


def load(run: PathLike, device: str = "auto") -> Model:
    """Load the model from `run`, a run directory or a standalone `model.safetensors`. Nothing is downloaded."""
    return Model(*read_model(find_model(run), select_hardware(device)))
