"""Run the code blocks of a page, in order, in the working directory.

| Block | Behavior |
|---|---|
| `sh` | Each line must exit with 0. `octseg` runs in this process, `cd` persists, and other commands run in bash |
| `python` | Executed. The blocks of a page share one namespace |
| `toml` | Requires one of the markers below |
| `text`, `csv`, `json` | Ignored |

A marker is an HTML comment on the line before a block:

`<!-- not run: REASON -->`
    Skips a block that cannot run here or is covered by another test. Its syntax is still checked: `octseg` commands
    by click, where `...` may replace further options, and Python and TOML by their parsers.
`<!-- save as: PATH -->`
    Writes the block to PATH instead of running it. A later command must name that file or a parent directory.

`sample_files.py` creates the input files that pages may use. Commands run as written, except that training is
shortened.
"""

import json
import os
import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import click
from click.testing import CliRunner

from octseg.cli.main import main
from octseg.core.training.setup.settings import collect_setting_sources, resolve_new_settings

SHORT_RUN_SETTINGS = {"steps": 4, "size": "32x64", "batch": "2+2"}
SMALL_BACKBONE_SETTINGS = {"backbone.name": "unet", "backbone.width": 4}
FORBIDDEN_COMMAND_PATTERN = re.compile(r"\bpip\b|^(make|uv)\b|-m benchmarks")
"""Commands that would modify the environment or run for an hour if their `not run` marker were missing."""


def shorten_workflow(workflow):
    """Wrap `train` or `compare` to run a few small steps without downloads. `steps` also overrides `--minutes`."""

    def run_shortened(*data, settings=None, **arguments):
        settings = settings or {}
        if workflow.__name__ == "compare":
            arguments["seeds"], settings = 1, settings | SHORT_RUN_SETTINGS | SMALL_BACKBONE_SETTINGS
        elif not arguments.get("resume"):
            flags = {key: arguments.get(key) for key in ("method", "backbone", "uncertainty")}
            requested = resolve_new_settings(collect_setting_sources(arguments.get("config"), flags, settings))
            downloads_weights = "pretrained" in requested.backbone.option_values
            settings = settings | SHORT_RUN_SETTINGS | ({"backbone.pretrained": False} if downloads_weights else {})
        return workflow(*data, settings=settings, **arguments)

    return run_shortened


def shorten_command(line):
    """Add the short-run settings to an `octseg train` command in the bash `line`."""
    if not re.search(r"\boctseg train\b", line):
        return line
    settings = SHORT_RUN_SETTINGS | SMALL_BACKBONE_SETTINGS
    options = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
    return line.replace("octseg train", f"octseg train {shlex.join(options)}")


def split_commands(block):
    """Return a (line, words) pair for each command of the shell `block`."""
    lines = block.text.replace("\\\n", " ").splitlines()
    return [(line, words) for line in lines if (words := shlex.split(line, comments=True))]


def check_syntax(block):
    """Raise if `block` has a syntax error, or an `octseg` command that click rejects."""
    if block.language == "python":
        compile(block.text, str(block), "exec")
    elif block.language == "toml":
        tomllib.loads(block.text)
    elif block.language == "sh":
        for _, words in split_commands(block):
            if words[0] == "octseg" or " -m octseg " in " ".join(words):
                _parse_octseg_arguments([word for word in words[words.index("octseg") + 1 :] if word != "..."])


def _parse_octseg_arguments(arguments):
    command_name, *command_arguments = arguments
    try:
        if command_name not in main.commands:
            main.make_context("octseg", arguments)
            raise click.UsageError(f"No such command: {command_name}")
        main.commands[command_name].make_context(command_name, command_arguments)
    except click.exceptions.Exit:  # raised by --help and --version
        pass


def run_blocks(blocks):
    namespace = {"__name__": "__main__"}
    for block in blocks:
        if block.save_path:
            Path(block.save_path).parent.mkdir(parents=True, exist_ok=True)
            Path(block.save_path).write_text(block.text, "utf-8")
        elif block.language == "python" and not block.skip_reason:
            # The leading newlines make traceback line numbers match the page.
            exec(compile("\n" * block.line_number + block.text, block.page, "exec"), namespace)
        elif block.language == "sh" and not block.skip_reason:
            for line, words in split_commands(block):
                assert not FORBIDDEN_COMMAND_PATTERN.search(" ".join(words)), f"{block} needs a 'not run' marker"
                exit_code, output = _run_command(line, words)
                assert exit_code == 0, f"{block}: exit code {exit_code} from\n{line}\n\n{output}"


def _run_command(line, words):
    needs_shell = re.search(r"[|&;<>$*`]", line.partition(" #")[0])
    if not needs_shell and words[0] == "cd":
        os.chdir(words[1])
        return 0, ""
    if not needs_shell and words[0] == "octseg":
        result = CliRunner().invoke(main, words[1:], prog_name="octseg", catch_exceptions=False)
        return result.exit_code, result.output
    bash_command = ["bash", "-e", "-o", "pipefail", "-c", shorten_command(line)]
    result = subprocess.run(bash_command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600)
    return result.returncode, result.stdout + result.stderr
