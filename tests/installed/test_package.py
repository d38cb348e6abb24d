"""octseg as uv installs it. These tests run first, while the environment contains no plugin and no pytest."""

import json
import shutil
import zipfile
from importlib.metadata import version

import pytest

pytestmark = pytest.mark.installed


def test_wheel_contains_exactly_the_package_files(wheel_path, cloned_repository):
    source = {
        path.relative_to(cloned_repository).as_posix()
        for path in (cloned_repository / "octseg").rglob("*")
        if path.is_file()
    }
    assert {name for name in zipfile.ZipFile(wheel_path).namelist() if ".dist-info/" not in name} == source
    assert {"octseg/py.typed", "octseg/__init__.pyi", "octseg/configs/presets/tcus-paper.toml"} <= source


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_package_trains_predicts_and_measures(origin, user_shell, cloned_repository):
    if origin == "git":
        user_shell("uv", "pip", "uninstall", "octseg")
        user_shell("uv", "pip", "install", "-q", f"git+{cloned_repository.as_uri()}")
    assert user_shell("python", "-c", "import octseg; print(octseg.__file__)").startswith(str(user_shell.environment))
    assert version("octseg") in user_shell("octseg", "--version")

    user_shell("octseg", "train", "--out", "demo", "--steps", 200)
    assert json.loads((user_shell.directory / "demo/summary.json").read_text())["test_dice"] > 0.5
    report = (user_shell.directory / "demo/report.html").read_text("utf-8")
    assert (cloned_repository / "octseg/core/report/page.css").read_text("utf-8").strip() in report
    assert "data:image/" in report

    user_shell("octseg", "predict", "demo", "demo/phantoms/images/000.png", "--out", "masks")
    user_shell("octseg", "measure", "masks", "--out", "results")
    assert (user_shell.directory / "results/measurements.csv").exists()
    user_shell("octseg", "train", "--config", "usls-paper", "--steps", 2, "--size", "32x48", "--out", "paper")
    assert 'name = "denseunet-lite"' in (user_shell.directory / "paper/config.toml").read_text()
    assert not any(
        row["problem"] for rows in json.loads(user_shell("octseg", "list", "--json")).values() for row in rows
    )


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_uv_tool_install_provides_the_command(origin, user_shell, wheel_path, cloned_repository, monkeypatch):
    monkeypatch.setenv("UV_TOOL_DIR", str(user_shell.directory / "tools"))
    monkeypatch.setenv("UV_TOOL_BIN_DIR", str(user_shell.directory / "bin"))
    source = wheel_path if origin == "wheel" else f"git+{cloned_repository.as_uri()}"
    try:
        user_shell("uv", "tool", "install", "-q", "--python", "3.14", source)
        assert version("octseg") in user_shell(user_shell.directory / "bin/octseg", "--version")
    finally:
        shutil.rmtree(user_shell.directory / "tools", ignore_errors=True)
