"""The base class for plugins in the `octseg.backbones` entry-point group."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from torch import Tensor, nn

from octseg.configs import options
from octseg.configs.settings import ComponentSettings
from octseg.registry.resolution import ResolvedComponent, resolve_component


class Backbone(nn.Module):
    """An encoder, a decoder and one head per scale. `Network` adds padding, precision and Monte Carlo passes."""

    Options: ClassVar[type[Any]] = options.Options
    cpu_defaults: ClassVar[Mapping[str, Any]] = {}
    """Overrides of the option defaults for runs that train on a CPU."""
    max_scales: ClassVar[int] = 1
    """The maximum number of decoder scales that can have a head."""
    first_dropout: Literal["encode", "decode", "heads"] = "encode"
    """The first part that contains a dropout module. Earlier parts run only once for all passes on the same input."""
    multiple: int = 1
    """The input height and width are padded to a multiple of this."""
    encoder_rate: float = 1.0
    """Learning rate multiplier for the submodule named `encoder`. Ignored if it is trained from scratch."""
    decoder_rate: float = 1.0
    """Learning rate multiplier for all parameters outside `encoder` and `heads`. Applies to every run."""
    heads: nn.ModuleList
    """`heads[s]` converts the decoder's feature map `s` to logits. Build exactly `scales` heads."""

    def __init__(self, options: Any, classes: int, scales: int) -> None:
        super().__init__()

    def encode(self, x: Tensor) -> list[Tensor]:
        """Return the feature maps of the normalized (N, 1, H, W) input `x`, finest first."""
        raise NotImplementedError

    def decode(self, features: list[Tensor], scales: int) -> list[Tensor]:
        """Return the decoder's `scales` finest feature maps, finest first."""
        raise NotImplementedError


def resolve_backbone(backbone_settings: ComponentSettings) -> ResolvedComponent:
    return resolve_component("backbones", backbone_settings, Backbone)
