"""A new virtual environment outside the checkout, with only octseg's declared dependencies."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = os.environ.get("UV", "uv")
"""The uv executable, which `uv run` exports."""


@dataclass(frozen=True)
class Shell:
    environment: Path
    directory: Path

    def __call__(self, *command, cwd=None):
        """Run a command as a user of the environment would, and return its stdout."""
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "PYTEST"))}
        variables["PATH"] = f"{self.environment / 'bin'}{os.pathsep}{variables['PATH']}"
        variables["VIRTUAL_ENV"] = str(self.environment)
        command = (UV, *command[1:]) if command[0] == "uv" else command
        result = subprocess.run(
            list(map(str, command)), cwd=cwd or self.directory, env=variables, capture_output=True, text=True
        )
        assert result.returncode == 0, f"{command}\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
        return result.stdout


@pytest.fixture(scope="session")
def cloned_repository(tmp_path_factory):
    """A clone of a temporary commit of the working tree, which excludes the ignored files."""
    temporary_directory = tmp_path_factory.mktemp("source")
    git = [
        "git",
        f"--git-dir={temporary_directory / 'origin'}",
        f"--work-tree={ROOT}",
        "-c",
        "user.name=test",
        "-c",
        "user.email=",
    ]
    for command in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Test", "--no-gpg-sign", "--no-verify"]):
        subprocess.run([*git, *command], cwd=ROOT, check=True)
    subprocess.run(["git", "clone", "-q", temporary_directory / "origin", temporary_directory / "octseg"], check=True)
    return temporary_directory / "octseg"


@pytest.fixture(scope="session")
def wheel_path(cloned_repository, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run([UV, "build", "-q", "--wheel", "-o", directory, cloned_repository], check=True)
    return next(directory.glob("*.whl"))


@pytest.fixture(scope="session")
def virtual_environment(wheel_path, tmp_path_factory):
    directory = tmp_path_factory.mktemp("environment")
    try:
        subprocess.run([UV, "venv", "-q", "--python", "3.14", directory], cwd=directory, check=True)
        Shell(directory, directory)("uv", "pip", "install", "-q", wheel_path)
        yield directory
    finally:
        shutil.rmtree(directory)  # several gigabytes, and pytest keeps its temporary directories


@pytest.fixture
def user_shell(virtual_environment, tmp_path):
    return Shell(virtual_environment, tmp_path)
