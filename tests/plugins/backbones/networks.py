"""Networks for the backbone tests."""

from octseg.configs.settings import ComponentSettings
from octseg.core.networks.backbone import resolve_backbone
from octseg.core.networks.factory import build_network, disable_pretrained_weights
from octseg.core.runtime.device import select_hardware


def build_untrained_network(name, scales=None, **options):
    """Build a 3-class float32 CPU network from the backbone `name`, without pretrained weights."""
    settings = disable_pretrained_weights(ComponentSettings(name=name, **options))
    scales = scales or min(4, resolve_backbone(settings).cls.max_scales)
    return build_network(settings, 3, scales, select_hardware("cpu", "float32"))
