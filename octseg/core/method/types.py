"""The types exchanged between the trainer and a method.

In shapes, N is the number of scans, C of classes and K of Monte Carlo passes. Image values are in [0, 1].
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from octseg.core.networks.network import Network, Perturbation, add_noise

Outputs = Mapping[str, list[Tensor]]
"""Maps each view name to float32 logits (N, C, H, W) per scale, finest first, all at the view's size."""


@dataclass(frozen=True)
class SoftLabels:
    """Requests a frozen network's mean over dropout passes, computed once per unlabeled scan and warped with it."""

    network: str
    passes: int


@dataclass(frozen=True)
class Stage:
    """A phase of the run with its own optimizer, learning rate schedule and CUDA graph."""

    name: str = "main"
    share: float = 1.0
    """The stage's fraction of the run's steps."""
    trains: tuple[str, ...] = ("student",)
    """The networks to optimize. The first is averaged and validated; the last stage's first is saved as the model."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """Weights to copy when the stage begins, as destination to source: `{"teacher": "student"}`."""
    unlabeled: bool = True
    """Whether batches contain unlabeled scans."""
    soft_labels: SoftLabels | None = None


@dataclass(frozen=True)
class Batch:
    """The augmented scans of one step."""

    labeled: Tensor
    """(N, 1, H, W)."""
    labels: Tensor
    """(N, H, W) class indices, or `IGNORE`."""
    unlabeled: Tensor
    """(N, 1, H, W), with N = 0 in a stage without unlabeled scans."""
    valid: Tensor
    """(N, H, W), true where an unlabeled pixel was sampled from inside its scan."""
    stage: Stage
    step: Tensor
    """The number of steps completed in this stage, as a scalar on the device."""
    progress: Tensor
    """`step` as a fraction of the stage's steps."""
    soft_labels: Tensor | None = None
    """(N, C, H, W) probabilities of the unlabeled scans, in a stage that requests them."""


@dataclass(frozen=True)
class View:
    """An input to a student. All views of one network are concatenated into one batch."""

    images: Tensor
    network: str = "student"
    on_features: Perturbation | None = None
    """Transforms this view's encoder features."""
    on_heads: Perturbation | None = None
    """Transforms this view's decoder feature maps, finest first, before the heads."""


@dataclass(frozen=True)
class Source:
    """Specifies how a target is computed."""

    images: Tensor
    network: str = "teacher"
    view: str | None = None
    """The student view whose output provides the probabilities, instead of a separate forward pass."""
    known: Tensor | None = None
    """Precomputed (N, C, H, W) probabilities. They replace every forward pass and are the only sample."""
    noise: float = 0.0
    """Input noise of the pass that computes the probabilities, in units of the normalized input."""
    passes: int = 10
    """The number of Monte Carlo passes, each with dropout."""
    pass_noise: float = 0.0
    """Input noise of each Monte Carlo pass."""


@dataclass(frozen=True)
class Views:
    """The result of `Method.views`. Its names become the keys of `outputs`, `targets` and `uncertainty`."""

    students: Mapping[str, View]
    sources: Mapping[str, Source] = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)
    """Context passed from `views` to the `loss` hook, such as warps and masks."""


class Target:
    """A source's prediction, without gradients. Results are computed lazily and cached."""

    def __init__(self, source: Source, network: Network, probabilities: Callable[[], Tensor] | None = None) -> None:
        self.source, self.network = source, network
        self._compute_probabilities = probabilities
        self._sample_cache: dict[tuple[int, float], Tensor] = {}

    @cached_property
    def probabilities(self) -> Tensor:
        """(N, C, H, W), from one pass without dropout."""
        if self.source.known is not None:
            return self.source.known
        if self._compute_probabilities:
            return self._compute_probabilities().detach()
        return self.network.infer(add_noise(self.source.images, self.source.noise)).softmax(1)

    def samples(self, k: int | None = None, noise: float | None = None) -> Tensor:
        """Return (K, N, C, H, W) probabilities with dropout.

        `k` defaults to `source.passes`, and `noise` to `source.pass_noise`.
        """
        if self.source.known is not None:
            return self.source.known[None]
        key = k or self.source.passes, self.source.pass_noise if noise is None else noise
        if key not in self._sample_cache:
            self._sample_cache[key] = self.network.sample(self.source.images, *key)
        return self._sample_cache[key]

    @property
    def classes(self) -> int:
        return self.network.classes


@dataclass(frozen=True)
class Uncertainty:
    """The per-pixel uncertainty of a target."""

    value: Tensor
    """(N, H, W), detached, from 0 (certain) up to `bound`."""
    bound: float

    @property
    def share(self) -> Tensor:
        """`value` normalized to [0, 1]."""
        return self.value / self.bound

    @classmethod
    def zero(cls, target: Target) -> Self:
        return cls(torch.zeros_like(target.source.images[:, 0]), 1.0)


@dataclass(frozen=True)
class Loss:
    """The result of the `loss` hook."""

    terms: Mapping[str, Tensor]
    """Weighted scalars. The name `supervised` is reserved for the term on labeled scans."""
    kept: Tensor | None = None
    """The fraction of unlabeled pixels that contribute to the loss, or their mean weight."""
