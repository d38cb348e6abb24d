"""Merge and validate the requested settings of a new or resumed run."""

from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from octseg.configs.options import PretrainedOptions, validate_options
from octseg.configs.settings import ComponentSettings, Settings
from octseg.configs.sources import SettingsTree, flatten_settings, merge_settings, read_config
from octseg.core.method.estimator import resolve_estimator
from octseg.core.method.method import resolve_method
from octseg.core.networks.backbone import resolve_backbone
from octseg.core.runs.directory import RESTORE_HINT, RunDirectory
from octseg.core.runs.provenance import MACHINE_SETTINGS
from octseg.core.runtime.device import resolve_device_name
from octseg.errors import OctsegError, join_truncated


def collect_setting_sources(
    config: str | Path | None, flags: Mapping[str, Any], overrides: Mapping[str, Any]
) -> list[SettingsTree]:
    """Return the settings from `config`, `flags` and `overrides`, in order of increasing precedence."""
    sources = [{key: value for key, value in source.items() if value is not None} for source in (flags, overrides)]
    for source in sources:
        if "steps" in source and "minutes" in source:
            raise OctsegError("Specify --steps or --minutes, not both.")
        if "data" in source:
            source["data"] = str(Path(str(source["data"])).expanduser().absolute())
    return [read_config(config) if config else {}, *sources]


def resolve_new_settings(sources: list[SettingsTree]) -> Settings:
    return _resolve_settings(reduce(merge_settings, sources, Settings().model_dump(include={"method", "backbone"})))


def resolve_resumed_settings(run_directory: RunDirectory, sources: list[SettingsTree]) -> Settings:
    """Return the settings stored in `run_directory`. `sources` must match them, except for `MACHINE_SETTINGS`."""
    stored, requested = _read_stored_settings(run_directory), reduce(merge_settings, sources, SettingsTree())
    merged = _resolve_settings(merge_settings(stored.model_dump(mode="json", exclude_none=True), requested))
    if stored.data and merged.data and Path(stored.data).resolve() == Path(merged.data).resolve():
        merged = merged.model_copy(update={"data": stored.data})
    # Data at a new path is verified against the checkpoint, or else the run restarts. A finished run does neither.
    mutable_keys = MACHINE_SETTINGS if stored.data and not run_directory.is_finished else MACHINE_SETTINGS - {"data"}
    old_values, new_values = (
        flatten_settings(settings.model_dump(mode="json", exclude=mutable_keys)) for settings in (stored, merged)
    )
    changed_keys = [key for key in flatten_settings(requested) if old_values.get(key) != new_values.get(key)]
    if conflicts := [f"{key} is {old_values.get(key)}, not {new_values.get(key)}" for key in changed_keys]:
        raise OctsegError(
            f"--resume uses the settings stored in {run_directory.path}, "
            f"where {join_truncated(conflicts, separator='; ')}."
        )
    return stored.model_copy(update=merged.model_dump(include=mutable_keys))


def _read_stored_settings(run_directory: RunDirectory) -> Settings:
    tree = run_directory.read_settings()
    try:
        return _resolve_settings(tree)
    except OctsegError as error:
        raise OctsegError(
            f"Cannot use {run_directory.config}. {error}\nIf the file is damaged: {RESTORE_HINT}"
        ) from error


def _resolve_settings(tree: SettingsTree) -> Settings:
    if "compare" in tree:
        raise OctsegError("This configuration is a comparison. Run it with octseg compare.")
    if isinstance(tree.get("uncertainty"), dict) and "name" not in tree["uncertainty"]:
        default = _resolve_settings({key: value for key, value in tree.items() if key != "uncertainty"}).uncertainty
        tree = merge_settings(tree, {"uncertainty.name": default.name if default else "none"})
    return resolve_components(validate_options(Settings, tree))


def resolve_components(settings: Settings) -> Settings:
    """Validate the options of the method, backbone and estimator, and return `settings` with their defaults set."""
    method, backbone = resolve_method(settings.method), resolve_backbone(settings.backbone)
    if backbone.cls.cpu_defaults and resolve_device_name(settings.device) == "cpu":
        backbone = resolve_backbone(
            ComponentSettings(name=backbone.name, **{**backbone.cls.cpu_defaults, **settings.backbone.option_values})
        )
    if settings.uncertainty and not method.cls.estimator:
        raise OctsegError(f"The method '{method.name}' uses no uncertainty estimator, so --uncertainty does not apply.")
    components = {"method": method.component_settings, "backbone": backbone.component_settings}
    if method.cls.estimator:
        components["uncertainty"] = resolve_estimator(
            settings.uncertainty or ComponentSettings(name=method.cls.estimator)
        ).component_settings
    if settings.data is None and isinstance(backbone.options, PretrainedOptions):
        components["backbone"] = backbone.component_settings.model_copy(
            update={"pretrained": False} | settings.backbone.option_values
        )
    return settings.model_copy(update=components)
