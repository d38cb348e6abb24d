"""Build a `Network` from backbone settings."""

from octseg.configs.options import PretrainedOptions
from octseg.configs.settings import ComponentSettings
from octseg.core.networks.backbone import Backbone, resolve_backbone
from octseg.core.networks.network import Network
from octseg.core.runtime.device import Hardware
from octseg.errors import OctsegError
from octseg.registry import discovery


def disable_pretrained_weights(backbone_settings: ComponentSettings) -> ComponentSettings:
    """Return `backbone_settings` with no weights to download or read, for a network that loads a saved state."""
    if issubclass(discovery.load_component("backbones", backbone_settings.name, Backbone).Options, PretrainedOptions):
        return backbone_settings.model_copy(update={"pretrained": False, "weights": ""})
    return backbone_settings


def is_from_scratch(backbone_settings: ComponentSettings) -> bool:
    """Return whether the backbone supports pretrained weights and `backbone_settings` disables them."""
    options = resolve_backbone(backbone_settings).options
    return isinstance(options, PretrainedOptions) and not (options.pretrained or options.weights)


def build_network(
    backbone_settings: ComponentSettings, class_count: int, scale_count: int, hardware: Hardware
) -> Network:
    backbone = resolve_backbone(backbone_settings)
    if scale_count > backbone.cls.max_scales:
        raise OctsegError(
            f"The method needs {scale_count} decoder scales, but the backbone '{backbone_settings.name}' supports "
            f"{backbone.cls.max_scales}. Select another --backbone, or fewer scales if the method has that option."
        )
    return Network(backbone.cls(backbone.options, class_count, scale_count), class_count, hardware)
