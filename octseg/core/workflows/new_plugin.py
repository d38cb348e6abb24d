"""`new_plugin`: generate a plugin package from the files in `templates/`."""

import re
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from octseg.core.runtime.storage import PathLike, write_text
from octseg.errors import OctsegError
from octseg.registry import discovery

NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")


@dataclass(frozen=True)
class NewPlugin:
    name: str
    """The method's name, as passed to `--method`."""
    path: Path
    """The package's root directory."""
    source: Path
    """The source file that defines the method."""


def new_plugin(name: PathLike) -> NewPlugin:
    """Write an installable package to the directory `name`. The last path component is the method's name."""
    path = Path(name).expanduser()
    _validate_plugin_path(path)
    words = re.split("[-_]", path.name.lower())
    # The prefix prevents a method named `rich` or `json` from replacing that distribution or shadowing that module.
    module = "_".join(["octseg", *words])
    context = {
        "name": path.name,
        "module": module,
        "distribution": module.replace("_", "-"),
        "class_prefix": "".join(word.capitalize() for word in words),
        "version": version("octseg"),
    }
    plugin = NewPlugin(path.name, path, path / "src" / module / "__init__.py")
    output_paths = {
        "pyproject.toml": path / "pyproject.toml",
        "README.md": path / "README.md",
        "method.py": plugin.source,
        "test_method.py": path / "tests" / f"test_{module}.py",
    }
    environment = Environment(loader=PackageLoader(__package__), undefined=StrictUndefined, keep_trailing_newline=True)
    for template_name, output_path in output_paths.items():
        write_text(output_path, environment.get_template(f"{template_name}.jinja").render(context))
    return plugin


def _validate_plugin_path(path: Path) -> None:
    if not NAME_PATTERN.fullmatch(path.name) or len(path.name) > 40:
        raise OctsegError(
            f"'{path.name or path}' is not a valid plugin name. Start with a letter, and use at most 40 letters, "
            "digits and single hyphens or underscores, as in my-method."
        )
    if path.name in discovery.list_names("methods"):
        raise OctsegError(f"A method named '{path.name}' is already installed. Choose another name.")
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise OctsegError(f"{path} already exists. Choose another name, or move the existing path.")
