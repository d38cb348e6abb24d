"""Wrap a backbone with input padding, mixed precision, a memory format and Monte Carlo passes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from octseg.core.networks.backbone import Backbone
from octseg.core.networks.dropout import replace_dropout_modules
from octseg.core.runtime.device import Hardware
from octseg.errors import OctsegError

type Perturbation = Callable[[list[Tensor]], list[Tensor]]
MEAN, STD = 0.25, 0.25
DROPOUT_TYPES = (nn.Dropout, nn.Dropout2d)


def add_noise(images: Tensor, noise: float) -> Tensor:
    """Add Gaussian noise with standard deviation `noise`, in units of the normalized input, clipped at 2 * `noise`."""
    return images + torch.randn_like(images).clamp(-2, 2) * (noise * STD) if noise else images


def mirrored(infer: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    """Return the mean of the logits that `infer` computes for `images` and for their horizontal flips."""
    logits = infer(torch.cat([images, images.flip(3)])).unflatten(0, (2, -1))
    return (logits[0] + logits[1].flip(3)) / 2


class Network(nn.Module):
    """Maps (N, 1, H, W) images in [0, 1] to float32 logits of the same height and width."""

    def __init__(self, backbone: Backbone, classes: int, hardware: Hardware) -> None:
        super().__init__()
        self.backbone, self.classes, self.hardware = backbone, classes, hardware
        if hardware.is_cpu:
            replace_dropout_modules(backbone)
        self.to(hardware.device, memory_format=hardware.memory_format)  # type: ignore[call-overload]

    @property
    def dropout_modules(self) -> list[nn.Dropout | nn.Dropout2d]:
        return [module for module in self.modules() if isinstance(module, DROPOUT_TYPES) and module.p > 0]

    @property
    def widths(self) -> list[int]:
        """The channel counts of the encoder's features, finest first, as `View.on_features` receives them."""
        with self._use_eval_mode(dropout=False):
            dummy_image = torch.zeros(1, 1, 64, 64, device=self.hardware.device)
            return [x.shape[1] for x in self.backbone.encode(self._preprocess_images(dummy_image))]

    def forward(
        self, images: Tensor, on_features: Perturbation | None = None, on_heads: Perturbation | None = None
    ) -> list[Tensor]:
        """Return the logits per scale, finest first, in the current training or evaluation mode."""
        with self._use_autocast():
            return self._forward_all_scales(images, on_features, on_heads)

    def infer(self, images: Tensor) -> Tensor:
        """Return the logits of the finest scale, without gradients or dropout."""
        with self._use_eval_mode(dropout=False):
            return torch.cat([self._forward_finest_scale(chunk) for chunk in self._split_batch(images)])

    def sample(self, images: Tensor, passes: int, noise: float = 0.0) -> Tensor:
        """Return (passes, N, C, H, W) probabilities, with dropout enabled and BatchNorm statistics frozen.

        The passes run in as few batches as `hardware.pixels_per_pass` allows.
        """
        with self._use_eval_mode(dropout=True):
            if noise or self.backbone.first_dropout == "encode":  # no computation is common to the passes
                chunks = self._split_batch(add_noise(images.repeat(passes, 1, 1, 1), noise))
                probabilities = [self._forward_finest_scale(chunk).softmax(1) for chunk in chunks]
                return torch.cat(probabilities).unflatten(0, (passes, -1))
            chunks = self._split_batch(images, passes)
            return torch.cat(
                [self._forward_finest_scale(chunk, passes).softmax(1).unflatten(0, (passes, -1)) for chunk in chunks], 1
            )

    def embed_images(self, images: Tensor) -> Tensor:
        """Return (N, F) embeddings: the encoder's two deepest feature maps, each average-pooled and L2-normalized."""
        with self._use_eval_mode(dropout=False):
            features_per_chunk = (
                self.backbone.encode(self._preprocess_images(chunk))[-2:] for chunk in self._split_batch(images)
            )
            return torch.cat(
                [
                    torch.cat([functional.normalize(x.float().mean((2, 3))) for x in features], 1)
                    for features in features_per_chunk
                ]
            )

    def set_compiled(self, compiled: bool) -> None:
        """Override the two methods that run the backbone with compiled versions, or restore the eager ones."""
        for name in ("_forward_all_scales", "_forward_finest_scale"):
            vars(self).pop(name, None)
            if compiled:
                setattr(self, name, torch.compile(getattr(self, name), dynamic=False))

    def _forward_all_scales(
        self, images: Tensor, on_features: Perturbation | None, on_heads: Perturbation | None
    ) -> list[Tensor]:
        features = self.backbone.encode(self._preprocess_images(images))
        maps = self._decode_features(on_features(features) if on_features else features, len(self.backbone.heads))
        maps = on_heads(maps) if on_heads else maps
        return [self._postprocess_logits(head(x), images) for head, x in zip(self.backbone.heads, maps, strict=True)]

    def _forward_finest_scale(self, images: Tensor, passes: int = 1) -> Tensor:
        """Return (passes * N, C, H, W) logits. The parts before `backbone.first_dropout` run on only N images."""
        backbone = self.backbone

        def replicate_batch(part: str, maps: list[Tensor]) -> list[Tensor]:
            return [torch.cat([x] * passes) for x in maps] if passes > 1 and part == backbone.first_dropout else maps

        features = backbone.encode(self._preprocess_images(images))
        maps = self._decode_features(replicate_batch("decode", features), 1)
        return self._postprocess_logits(backbone.heads[0](*replicate_batch("heads", maps)), images)

    def _decode_features(self, features: list[Tensor], scale_count: int) -> list[Tensor]:
        maps = self.backbone.decode(features, scale_count)
        if isinstance(maps, Tensor) or len(maps) != scale_count:  # a tensor's batch size could equal `scale_count`
            raise OctsegError(f"{type(self.backbone).__name__}.decode must return a list of `scales` feature maps.")
        return maps

    def _split_batch(self, images: Tensor, passes: int = 1) -> tuple[Tensor, ...]:
        max_chunk_size = max(1, self.hardware.pixels_per_pass // (passes * images.shape[2] * images.shape[3]))
        return images.tensor_split(-(-len(images) // max_chunk_size))

    def _get_padded_size(self, images: Tensor) -> tuple[int, int]:
        height, width = images.shape[2:]
        return height + -height % self.backbone.multiple, width + -width % self.backbone.multiple

    def _preprocess_images(self, images: Tensor) -> Tensor:
        height, width = self._get_padded_size(images)
        x = functional.pad(
            (images - MEAN) / STD, (0, width - images.shape[3], 0, height - images.shape[2]), "replicate"
        )
        # With one channel, the two memory formats differ only in strides. These still determine the memory format
        # of the first layer's output.
        return (
            x.reshape(-1, height, width, 1).permute(0, 3, 1, 2)
            if self.hardware.memory_format == torch.channels_last
            else x
        )

    def _postprocess_logits(self, logits: Tensor, images: Tensor) -> Tensor:
        logits = logits.to(images.dtype, memory_format=torch.contiguous_format).contiguous()
        if logits.shape[2:] != (padded_size := self._get_padded_size(images)):
            logits = functional.interpolate(logits, padded_size, mode="bilinear", align_corners=False)
        return logits[:, :, : images.shape[2], : images.shape[3]]

    def _use_autocast(self) -> Any:
        device_type = "cpu" if not self.hardware.bfloat16 else self.hardware.device.type
        return torch.autocast(device_type, torch.bfloat16, enabled=self.hardware.bfloat16, cache_enabled=False)

    @contextmanager
    def _use_eval_mode(self, dropout: bool) -> Iterator[None]:
        was_training, active_dropouts = self.training, self.dropout_modules if dropout else []
        if was_training:
            self.eval()
        for module in active_dropouts:
            module.train()
        try:
            with torch.no_grad(), self._use_autocast():
                yield
        finally:
            for module in active_dropouts:
                module.eval()
            if was_training:
                self.train()


@torch.no_grad()
def ema(average: nn.Module, current: nn.Module, decay: float, step: Tensor) -> None:
    """Update the parameters and buffers of `average` toward `current`, with decay min(1 - 1 / (step + 1), decay)."""
    weight = (1 / (step + 1)).clamp(min=1 - decay)
    pairs = list(
        zip([*average.parameters(), *average.buffers()], [*current.parameters(), *current.buffers()], strict=True)
    )
    average_tensors, current_tensors = (
        [pair[index] for pair in pairs if pair[0].is_floating_point()] for index in (0, 1)
    )
    if weight.is_cpu:
        torch._foreach_lerp_(average_tensors, current_tensors, float(weight))
    else:  # the fused lerp reads its weight on the host, so a CUDA graph would capture it as a constant
        differences = list(torch._foreach_sub(current_tensors, average_tensors))
        torch._foreach_mul_(differences, weight)
        torch._foreach_add_(average_tensors, differences)
    if integer_pairs := [pair for pair in pairs if not pair[0].is_floating_point()]:
        torch._foreach_copy_([pair[0] for pair in integer_pairs], [pair[1] for pair in integer_pairs])
