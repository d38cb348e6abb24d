"""The base class of all typed settings, and validation with error messages that name the key."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from octseg.errors import OctsegError, join_truncated


class Options(BaseModel):
    """Immutable settings that reject unknown keys. A field's docstring is its help text."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)


class PretrainedOptions(Options):
    """Options of a backbone whose encoder supports pretrained weights. Loading a saved model disables both."""

    pretrained: bool = True
    """Initialize the encoder with its published weights. Disabled in the demo."""
    weights: str = ""
    """Path of a local .safetensors file of encoder weights, used instead of the download."""


def validate_options[OptionsT: BaseModel](
    model_class: type[OptionsT], values: Mapping[str, Any], prefix: str = ""
) -> OptionsT:
    """Build `model_class` from `values`, or raise an `OctsegError` that names the invalid keys.

    `prefix` is the section that precedes each key in the message, such as `method.`.
    """
    try:
        return model_class.model_validate(values)
    except ValidationError as error:
        messages: dict[str, str] = {}
        for detail in error.errors():
            key_path = [str(part) for part in detail["loc"]]
            key = prefix + ".".join(key_path)
            if detail["type"] == "extra_forbidden":
                valid_keys = ", ".join(_get_section_class(model_class, key_path[:-1]).model_fields) or "none"
                messages[key] = f"Unknown setting '{key}'. Valid keys: {valid_keys}."
            elif detail["type"] == "missing":
                messages[key] = f"The setting '{key}' has no default and is required."
            else:
                reason = detail["msg"].removeprefix("Value error, ")
                messages[key] = f"Bad setting {key} = {detail['input']!r}: {reason}." if key_path else f"{reason}."
        raise OctsegError(join_truncated(messages.values(), separator="\n")) from error


def _get_section_class(model_class: Any, key_path: list[str]) -> type[BaseModel]:
    for field_name in key_path:
        model_class = model_class.model_fields[field_name].annotation
    return model_class
