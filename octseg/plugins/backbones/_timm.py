"""Pretrained weights for timm encoders: from a local file, the local cache, or one logged download."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from safetensors import SafetensorError, safe_open

from octseg import OctsegError, PretrainedOptions, first_line

log = logging.getLogger("octseg")
WEIGHTS_HINT = (
    "Specify a local file with --set backbone.weights=FILE.safetensors, "
    "or train from scratch with --set backbone.pretrained=false."
)


@contextmanager
def resolve_timm_weights(encoder: str, options: PretrainedOptions) -> Iterator[dict[str, Any]]:
    """Yield the keyword arguments with which `timm.create_model` loads the weights of `encoder`, or {} for none.

    Any exception in the `with` block is raised as an `OctsegError`.
    """
    # A name that contains a source prefix or a path would make timm fetch an untrusted configuration.
    if not (re.fullmatch(r"[\w.-]+", encoder) and timm.is_model(encoder)):
        raise OctsegError(f"backbone.encoder = '{encoder}' is not a timm model. See timm.list_models() for the names.")
    if options.weights:
        weights_path = _validate_local_weights(options.weights, encoder)
    elif options.pretrained:
        weights_path = _fetch_published_weights(encoder)
    else:
        weights_path = None
    try:
        yield {"pretrained_cfg_overlay": {"file": weights_path, "custom_load": False}} if weights_path else {}
    except OctsegError:
        raise
    except Exception as error:
        source = f" from {weights_path}" if weights_path else ""
        raise OctsegError(f"Cannot build the encoder '{encoder}'{source}: {first_line(error)}") from error


def _validate_local_weights(weights: str, encoder: str) -> str:
    """Return the expanded path of the file `weights`, which must contain every parameter of `encoder`."""
    path = Path(weights).expanduser()
    if path.suffix != ".safetensors" or not path.is_file():
        raise OctsegError(f"backbone.weights = '{weights}' is not an existing .safetensors file.")
    with torch.device("meta"):
        parameters = dict(timm.create_model(encoder, num_classes=0).named_parameters())
    try:
        with safe_open(path, "pt") as file:
            missing_keys = sorted(parameters.keys() - file.keys())
    except (OSError, SafetensorError) as error:
        raise OctsegError(f"Cannot read backbone.weights = '{weights}': {error}") from error
    if missing_keys:  # timm would silently keep their random initialization
        raise OctsegError(
            f"backbone.weights = '{weights}' does not match backbone.encoder = '{encoder}': "
            f"{len(missing_keys)} tensors are missing, such as {missing_keys[0]}."
        )
    return str(path)


def _fetch_published_weights(encoder: str) -> str:
    """Return the path of the weights of `encoder` in the Hugging Face cache, downloading them if necessary."""
    try:
        config = timm.get_pretrained_cfg(encoder)
    except RuntimeError as error:
        raise OctsegError(f"timm has no pretrained weights named '{encoder}'. {WEIGHTS_HINT}") from error
    if not (config and config.hf_hub_id):
        raise OctsegError(f"No weights are published for '{encoder}'. {WEIGHTS_HINT}")
    if isinstance(cached_path := try_to_load_from_cache(config.hf_hub_id, "model.safetensors"), str):
        return cached_path
    log.warning("Downloading the weights of %s from huggingface.co/%s to the cache.", encoder, config.hf_hub_id)
    try:
        return hf_hub_download(config.hf_hub_id, "model.safetensors")
    except Exception as error:  # huggingface_hub raises the exceptions of several libraries
        raise OctsegError(
            f"Cannot download the weights of '{encoder}' ({type(error).__name__}). {WEIGHTS_HINT}"
        ) from error
