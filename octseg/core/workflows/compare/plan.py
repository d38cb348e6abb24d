"""Resolve the arguments of `compare` into arms, and validate every arm before any training starts."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field

from octseg.configs.options import Options, validate_options
from octseg.configs.settings import DEFAULT_BASELINE, Settings
from octseg.configs.sources import SettingsTree, merge_settings, read_config
from octseg.core.training.setup.settings import collect_setting_sources, resolve_new_settings
from octseg.errors import OctsegError

FIXED_KEYS = {"data", "labeled", "seed", "steps", "minutes"}
"""The settings that no arm may override, because they determine the split or the training budget."""
METHOD_KEYS = {"method", "uncertainty"}
"""The common settings that the baseline does not inherit."""


class CompareOptions(Options):
    """The `[compare]` table of a configuration file."""

    preset: str | None = None
    baseline: str = DEFAULT_BASELINE
    """The method against which gains are computed. It runs with its default options."""
    labeled: tuple[str | int, ...] = ()
    seeds: int = Field(3, ge=1, le=100)
    arms: dict[str, SettingsTree] = {}  # noqa: RUF012 (pydantic copies defaults)


@dataclass(frozen=True)
class Arm:
    name: str
    settings: SettingsTree
    baseline: str
    """The name of the arm against which this arm's gain is computed."""

    @property
    def directory_name(self) -> str:
        """A name that is valid on every file system, and unique for each `name`."""
        slug = re.sub(r"[^a-z0-9=.-]+", "-", self.name.lower()).strip("-.")[:60]
        return slug if slug == self.name else f"{slug}-{hashlib.sha256(self.name.encode()).hexdigest()[:6]}"


@dataclass(frozen=True)
class ComparisonPlan:
    arms: list[Arm]
    """The baselines come first."""
    label_budgets: list[str | None]
    """The values of the `labeled` setting. None uses all labels."""
    seeds: range


def build_plan(
    config: str | Path | None,
    flags: Mapping[str, Any],
    overrides: Mapping[str, Any],
    methods: Sequence[str],
    vary: Mapping[str, Sequence[Any]],
    labeled: Sequence[str | int],
    seed_count: int | None,
) -> ComparisonPlan:
    file_settings, *other_sources = collect_setting_sources(config, flags, overrides)
    options = _resolve_compare_options(file_settings.pop("compare", {}), labeled, seed_count)
    common_settings: SettingsTree = {}
    for source in (read_config(options.preset) if options.preset else {}, file_settings, *other_sources):
        common_settings = merge_settings(common_settings, source)
    if not common_settings.get("data"):
        raise OctsegError("--data is required. Pass the dataset on which to compare the methods.")
    if methods:
        overrides_by_arm: dict[str, SettingsTree] = {name: {"method": name} for name in methods}
    else:
        overrides_by_arm = options.arms or {resolve_new_settings([common_settings]).method.name: {}}
        # Name the default method explicitly, so that an arm with a different method does not inherit its options.
        common_settings = merge_settings({"method": {"name": Settings().method.name}}, common_settings)
    arms = _build_arms(options.baseline, common_settings, overrides_by_arm, vary)
    for arm in arms:
        try:
            resolve_new_settings([arm.settings])
        except OctsegError as error:
            raise OctsegError(f"In arm '{arm.name}': {error}") from error
    baseline_settings = arms[0].settings
    label_budgets = [
        resolve_new_settings([baseline_settings, {"labeled": value}]).labeled
        for value in options.labeled or [common_settings.get("labeled")]
    ]
    first_seed = resolve_new_settings([baseline_settings]).seed
    return ComparisonPlan(arms, list(dict.fromkeys(label_budgets)), range(first_seed, first_seed + options.seeds))


def _resolve_compare_options(
    file_options: SettingsTree, labeled: Sequence[str | int], seed_count: int | None
) -> CompareOptions:
    """Validate `file_options`. `labeled` and `seed_count` override its values if they are set."""
    flags: SettingsTree = {}
    if seed_count is not None:
        flags["seeds"] = seed_count
    if labeled:
        flags["labeled"] = labeled
    return validate_options(
        CompareOptions, merge_settings({"compare": file_options}, {"compare": flags})["compare"], "compare."
    )


def _build_arms(
    baseline: str,
    common_settings: SettingsTree,
    overrides_by_arm: Mapping[str, SettingsTree],
    vary: Mapping[str, Sequence[Any]],
) -> list[Arm]:
    """Return the baselines, followed by one arm for each combination of `overrides_by_arm` and a value in `vary`.

    Each varied value outside `METHOD_KEYS` gets a separate baseline, so that a gain measures only the method's effect.
    """
    variants = {f" {key}={value}": {key: value} for key in vary for value in vary[key]}
    for name, overrides in (*overrides_by_arm.items(), *variants.items()):
        if fixed_keys := FIXED_KEYS & _expand_settings(overrides).keys():
            raise OctsegError(
                f"'{name.strip()}' sets {', '.join(sorted(fixed_keys))}, which must be the same for all arms."
            )
    baseline_method = {"method": {"name": baseline}}
    if _expand_settings(overrides_by_arm.get(baseline, {})) not in ({}, baseline_method):
        raise OctsegError(f"The arm name '{baseline}' is reserved for the baseline. Rename that arm.")
    baseline_settings = {key: value for key, value in common_settings.items() if key not in METHOD_KEYS}
    baseline_settings |= baseline_method
    arms = {baseline: Arm(baseline, baseline_settings, baseline)}
    for suffix, variant in variants.items():
        if not METHOD_KEYS & _expand_settings(variant).keys():
            arms[baseline + suffix] = Arm(baseline + suffix, merge_settings(baseline_settings, variant), baseline)
    for (name, overrides), (suffix, variant) in product(overrides_by_arm.items(), variants.items() or [("", {})]):
        if name != baseline:
            arm_baseline = baseline + suffix if baseline + suffix in arms else baseline
            arm_settings = merge_settings(merge_settings(common_settings, overrides), variant)
            arms[name + suffix] = Arm(name + suffix, arm_settings, arm_baseline)
    return list(arms.values())


def _expand_settings(settings: SettingsTree) -> SettingsTree:
    """Expand dotted keys and bare component names into nested tables."""
    return merge_settings({}, settings)
