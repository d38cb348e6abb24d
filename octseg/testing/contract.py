"""The base class of all contracts."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import pytest

import octseg
from octseg.registry import discovery
from octseg.testing.runs import write_tiny_phantoms


class Contract:
    kind: ClassVar[discovery.Kind]
    settings: ClassVar[Mapping[str, Any]] = {}
    """Settings for every test, with the keys of `--set`: `{"method.passes": 2}`."""

    @pytest.fixture
    def phantom_manifest(self, tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Path:
        """The manifest of a tiny dataset. A temporary cache directory replaces the user's."""
        monkeypatch.setenv("OCTSEG_CACHE", str(tmp_path_factory.mktemp("cache")))
        monkeypatch.setenv("OMP_NUM_THREADS", "1")  # a fixed thread count keeps the rounding of all runs identical
        return write_tiny_phantoms(tmp_path_factory.mktemp("phantoms"))

    def test_component_is_registered_and_documented(self, name: str) -> None:
        matches = [component for component in octseg.components(self.kind) if component.name == name]
        assert matches, f"The group octseg.{self.kind} has no entry point '{name}'. Install or reinstall the package."
        assert [component.problem for component in matches] == [None]
        assert matches[0].summary, "Add a docstring to the class: 'octseg list' shows its first line."
        options = [option for description in octseg.describe(name) for option in description.options]
        assert [option.key for option in options if not option.help] == [], "Add a docstring to each option."
