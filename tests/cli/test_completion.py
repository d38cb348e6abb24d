import pytest
from click.testing import CliRunner

from octseg.cli.main import main


def get_completions(line):
    words = line.split(" ")
    environment = {"_OCTSEG_COMPLETE": "bash_complete", "COMP_WORDS": line, "COMP_CWORD": str(len(words) - 1)}
    return CliRunner().invoke(main, env=environment, prog_name="octseg").stdout.split()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("octseg new", ["plain,new-plugin"]),
        ("octseg train --res", ["plain,--resume"]),
        ("octseg train --method tc", ["plain,tcsm", "plain,tcus"]),
        ("octseg compare --backbone sl", ["plain,slim-unet"]),
        ("octseg describe zei", ["plain,zeiss"]),
        ("octseg train --config usls-p", ["plain,usls-paper"]),
        ("octseg train --config my", ["file,my"]),
        ("octseg train --data sc", ["file,sc"]),
        ("octseg predict runs/a sc", ["file,sc"]),
    ],
)
def test_completion_returns_commands_names_and_paths(line, expected):
    assert get_completions(line) == expected
