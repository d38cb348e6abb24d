"""`model.safetensors`: the weights and the model card. The file is untrusted input, so all of it is validated."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from octseg.configs.options import Options, validate_options
from octseg.configs.settings import MAX_SIDE, ComponentSettings, Size
from octseg.core.data.labels.classes import IGNORE, ClassMap
from octseg.core.data.labels.layer_order import LayerOrder
from octseg.core.networks.factory import build_network, disable_pretrained_weights
from octseg.core.networks.network import MEAN, STD, Network
from octseg.core.runs.directory import RunDirectory
from octseg.core.runs.tensor_files import describe_mismatches, read_tensors
from octseg.core.runtime.device import Hardware
from octseg.core.runtime.storage import PathLike
from octseg.core.transforms.flatten import Band, get_scan_size
from octseg.errors import OctsegError, first_line

PREPROCESSING = {"range": "each scan's minimum to maximum", "resize": "bilinear", "mean": MEAN, "std": STD}
DAMAGED_MODEL_HINT = "Copy it again, or train again."


class ModelCard(Options):
    """The metadata that inference needs in addition to the weights."""

    backbone: ComponentSettings
    scales: int
    size: Size
    classes: ClassMap
    layers: LayerOrder | None = None
    mirror: bool = False
    """Whether to average the logits of each scan and its horizontal flip."""
    band: Band | None = None
    """The band that the network sees, or None if it sees whole scans."""
    preprocessing: dict[str, Any] = PREPROCESSING

    @property
    def scan_size(self) -> tuple[int, int]:
        """The size to which whole scans are resized, before any flattening to `size`."""
        return get_scan_size(self.size, self.band is not None)


def find_model(run: PathLike) -> Path:
    """Return the path of the model file. `run` is a run directory or the model file itself."""
    path = Path(run).expanduser()
    path = RunDirectory(path).model if path.is_dir() else path
    if not path.is_file():
        raise OctsegError(f"There is no trained model at {path}. Specify the directory of a finished run.")
    return path


def read_model(path: Path, hardware: Hardware) -> tuple[Network, ModelCard]:
    weights, header = read_tensors(path, DAMAGED_MODEL_HINT)
    try:
        card = validate_options(ModelCard, header)
        _validate_card(card)
        if meta_network := _build_meta_network(card):
            _require_matching_weights(weights, meta_network)
        with hardware.fork_rng(0):
            network = _build_untrained_network(card, hardware)
        _require_matching_weights(weights, network)
        network.load_state_dict(weights)
    except (OctsegError, RuntimeError) as error:
        raise OctsegError(
            f"Cannot load {path}: {first_line(error)}\nIf the file is damaged: {DAMAGED_MODEL_HINT}"
        ) from error
    return network.eval().requires_grad_(False), card


def _validate_card(card: ModelCard) -> None:
    class_count, layers = len(card.classes), card.layers.layers if card.layers else (1,)
    if card.scales < 1 or not all(1 <= side <= MAX_SIDE for side in card.size):
        raise OctsegError(f"Its size={card.size} or scales={card.scales} is out of range.")
    if not (2 <= class_count <= IGNORE and _has_valid_mask_values(card.classes)):
        raise OctsegError("Its classes are malformed.")
    if not layers or len(layers) != len(set(layers) & set(range(1, class_count))):
        raise OctsegError(f"Its layers={list(layers)} are not distinct class indices from 1 to {class_count - 1}.")


def _has_valid_mask_values(classes: ClassMap) -> bool:
    """Return whether every class has a pixel value with which masks can be read and written."""
    if classes.palette and not (len(classes.palette) == len(classes) and set(classes.palette) <= set(range(256))):
        return False
    try:
        return len(classes.values) == len(classes) and all(classes.values) and bool(classes.index_by_code)
    except ValueError:
        return False


def _build_meta_network(card: ModelCard) -> Network | None:
    """Build the network on the meta device, or return None if the backbone does not support that.

    The shapes can then be checked without allocating, so a small file cannot trigger a huge allocation.
    """
    try:
        with torch.device("meta") as meta_device:
            return _build_untrained_network(card, Hardware(meta_device, bfloat16=False))
    except OctsegError as error:
        if "meta" not in str(error.__cause__).lower():
            raise
    except Exception:  # a plugin's constructor may read tensor values, which meta tensors do not have
        pass
    return None


def _build_untrained_network(card: ModelCard, hardware: Hardware) -> Network:
    return build_network(disable_pretrained_weights(card.backbone), len(card.classes), card.scales, hardware)


def _require_matching_weights(weights: dict[str, Tensor], network: Network) -> None:
    if mismatches := describe_mismatches(weights, network.state_dict()):
        raise OctsegError(f"Its weights do not match its backbone: {mismatches}.")
