"""The generated package itself is installed, trained and tested in tests/installed."""

import ast
import re
import tomllib
from pathlib import Path

import pytest

import octseg
from octseg.testing.runs import train_tiny_model
from tests.helpers import snapshot_directory


@pytest.mark.parametrize("name", ["my-method", "json", "ema", "Mix_2", "class", "deep/er"])
def test_generated_method_is_registered_and_trains(name, install_distribution, phantom_manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plugin = octseg.new_plugin(name)
    project = tomllib.loads(Path(name, "pyproject.toml").read_text())["project"]
    [(method_name, target)] = project["entry-points"]["octseg.methods"].items()
    assert method_name == plugin.name == Path(name).name
    assert project["name"].replace("-", "_") == plugin.source.parent.name
    install_distribution(
        plugin.source.parent.name, plugin.source.read_text(), f"[octseg.methods]\n{method_name} = {target}"
    )
    assert train_tiny_model(phantom_manifest, tmp_path / "run", method=method_name, steps=1).steps == 1


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("my method", "letter"),
        ("3d", "letter"),
        (".", "letter"),
        ("a-", "letter"),
        ("tcus", "installed"),
        ("old", "exists"),
    ],
)
def test_invalid_name_is_rejected_without_writing_files(name, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old").mkdir()
    Path("old/README.md").write_text("existing content")
    snapshot = snapshot_directory(tmp_path)
    with pytest.raises(octseg.OctsegError, match=cause):
        octseg.new_plugin(name)
    assert snapshot_directory(tmp_path) == snapshot


def test_example_is_short_uses_only_public_api_and_matches_tutorial():
    root = Path(__file__).parents[3]
    source = (root / "examples/ict/octseg_ict.py").read_text()
    assert len(source.splitlines()) < 60
    modules = {node.module for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)}
    assert {module for module in modules if module.startswith("octseg")} == {"octseg"}
    assert re.search(r"```python\n(.*?)```", (root / "docs/how-to/write-a-method.md").read_text(), re.S)[1] == source
