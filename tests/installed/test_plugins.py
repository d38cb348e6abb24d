"""Third-party plugins, as uv installs them."""

import json
import subprocess
import sys

import pytest

from tests.helpers import read_rows

pytestmark = pytest.mark.installed


def assert_listed_trained_and_tested(user_shell, name, distribution, directory):
    user_shell("uv", "pip", "install", "-q", "-e", f"{directory}[test]")
    [row] = [row for row in json.loads(user_shell("octseg", "list", "methods", "--json")) if row["name"] == name]
    assert (row["distribution"], row["problem"]) == (distribution, None)
    user_shell("octseg", "train", "--method", name, "--set", "method.weight=0.5", "--steps", 30, "--out", "run")
    last = read_rows(user_shell.directory / "run/metrics.csv")[-1]
    assert float(last["loss"]) > float(last["loss/supervised"])
    summary = user_shell("pytest", "-q", directory).splitlines()[-1]
    assert "passed" in summary
    assert "skipped" not in summary
    # The checkout's mypy reads the environment's packages, so this needs octseg's types to be installed.
    [source] = [*directory.glob("*.py"), *directory.glob("src/*/*.py")]
    python = user_shell.environment / "bin/python"
    subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--python-executable", python, source],
        cwd=user_shell.directory,
        check=True,
    )


def test_example_plugin_installs_and_trains(user_shell, cloned_repository):
    assert_listed_trained_and_tested(user_shell, "ict", "octseg-ict", cloned_repository / "examples/ict")


def test_generated_plugin_installs_and_trains(user_shell):
    user_shell("octseg", "new-plugin", "my-method")
    assert_listed_trained_and_tested(user_shell, "my-method", "octseg-my-method", user_shell.directory / "my-method")
