"""Read and merge settings. In increasing precedence: defaults, a file or preset, command-line flags, `--set`."""

import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from octseg.errors import OctsegError

SettingsTree = dict[str, Any]
COMPONENT_SECTIONS = ("method", "backbone", "uncertainty")
FORMAT_VERSION = 3
ADDED_SETTINGS: dict[int, SettingsTree] = {
    2: {"balance": 0.0, "mirror": False, "augment": {"crop": 1.0}},
    3: {"flatten": False},
}
"""Per format, the settings that it added, with the values that preserve the behavior of earlier formats."""
PRESETS_DIRECTORY, COMPARISONS_DIRECTORY = Path(__file__).parent / "presets", Path(__file__).parent / "comparisons"


def find_bundled_configs(*directories: Path) -> dict[str, Path]:
    """Return the TOML files in `directories` by name. The first line of each file is its summary."""
    return {path.stem: path for directory in directories for path in sorted(directory.glob("*.toml"))}


def read_toml(path: Path) -> SettingsTree:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise OctsegError(f"Cannot read {path} as TOML: {error}") from error


def read_config(config: str | Path) -> SettingsTree:
    """Read a preset by name, or a TOML file. A relative `data` path is resolved against the file's directory."""
    path = find_bundled_configs(PRESETS_DIRECTORY, COMPARISONS_DIRECTORY).get(str(config)) or Path(config).expanduser()
    if not path.is_file():
        preset_names = ", ".join(find_bundled_configs(PRESETS_DIRECTORY, COMPARISONS_DIRECTORY))
        raise OctsegError(f"'{config}' is neither a file nor a preset ({preset_names}).")
    tree = read_toml(path)
    if (version := tree.pop("format", FORMAT_VERSION)) not in range(1, FORMAT_VERSION + 1):
        raise OctsegError(
            f"{path} has a newer format ({version!r}) than this octseg reads ({FORMAT_VERSION}). Upgrade octseg."
        )
    for later_version in range(int(version) + 1, FORMAT_VERSION + 1):
        tree = _merge_trees(ADDED_SETTINGS[later_version], tree)
    if isinstance(tree.get("data"), str):
        tree["data"] = str((path.parent / Path(tree["data"]).expanduser()).resolve())
    return tree


def parse_assignments(assignments: Iterable[str]) -> SettingsTree:
    """Parse `KEY=VALUE` strings into values by dotted key. A value that is not valid TOML remains a string."""
    values: SettingsTree = {}
    for assignment in assignments:
        key, separator, text = (part.strip() for part in assignment.partition("="))
        if not (key and separator):
            raise OctsegError(f"--set needs KEY=VALUE, such as method.threshold=0.2, not '{assignment}'.")
        try:
            values[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key] = text
    return values


def parse_sweeps(sweeps: Iterable[str]) -> dict[str, list[Any]]:
    """Parse `KEY=A,B` strings into a list of values per key."""
    values: dict[str, list[Any]] = {}
    for sweep in sweeps:
        key, _, value_list = (part.strip() for part in sweep.partition("="))
        if not (key and value_list):
            raise OctsegError(f"--vary needs KEY=A,B, such as method.threshold=0.1,0.2, not '{sweep}'.")
        values.setdefault(key, []).extend(parse_assignments([f"{key}={text}"])[key] for text in value_list.split(","))
    return values


def merge_settings(base: SettingsTree, values: Mapping[str, Any]) -> SettingsTree:
    """Return `base` overridden by `values`, which may be nested or use dotted keys.

    Changing a component's name discards its options in `base`. Setting `steps` or `minutes` discards both in `base`.
    """
    overrides: SettingsTree = {}
    for key, value in values.items():
        if key in COMPONENT_SECTIONS and isinstance(value, str):
            value = {"name": value}
        for part in reversed(key.split(".")):
            value = {part: value}
        overrides = _merge_trees(overrides, value)
    discarded_keys = {"steps", "minutes"} if overrides.keys() & {"steps", "minutes"} else set()
    for key in COMPONENT_SECTIONS:
        old_section, new_section = base.get(key), overrides.get(key)
        if (
            isinstance(old_section, dict)
            and isinstance(new_section, dict)
            and "name" in old_section
            and new_section.get("name", old_section["name"]) != old_section["name"]
        ):
            discarded_keys |= {key, "uncertainty"} if key == "method" else {key}
    return _merge_trees({key: value for key, value in base.items() if key not in discarded_keys}, overrides)


def flatten_settings(tree: Mapping[str, Any], prefix: str = "") -> SettingsTree:
    """Return the leaves of `tree` by dotted key, with `prefix` before each key."""
    leaves: SettingsTree = {}
    for key, value in tree.items():
        leaves |= flatten_settings(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return leaves


def _merge_trees(base: SettingsTree, overrides: Mapping[str, Any]) -> SettingsTree:
    merged = dict(base)
    for key, value in overrides.items():
        are_both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), dict)
        merged[key] = _merge_trees(merged[key], value) if are_both_tables else value
    return merged
