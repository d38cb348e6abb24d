"""Static checks of the manual, and tests of its code block runner."""

import tomllib
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urlsplit

import click
import pytest
import yaml

import octseg
from docs import generate
from tests.docs import runner
from tests.docs.pages import PAGES, ROOT, collect_code_words, generate_anchors, list_links, parse_code_blocks

API_PAGES = (
    "reference/python-api.md",
    "reference/plugin-api.md",
    "how-to/write-a-method.md",
    "how-to/write-other-plugins.md",
)
parametrize_pages = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def find_broken_links(page):
    for link in list_links(page):
        url = urlsplit(link)
        target = page.parent / unquote(url.path) if url.path else page
        if not url.scheme and not (target.exists() and (not url.fragment or url.fragment in generate_anchors(target))):
            yield link


def write_page(directory, text):
    (directory / "page.md").write_text(text)
    return directory / "page.md"


@pytest.mark.parametrize("file_name", generate.PAGE_RENDERERS)
def test_generated_page_is_up_to_date(file_name):
    expected = generate.PAGE_RENDERERS[file_name]()
    assert (generate.REFERENCE_DIRECTORY / file_name).read_text("utf-8") == expected, "Run: make docs"


@parametrize_pages
def test_links_resolve(page):
    assert list(find_broken_links(page)) == []


def test_readme_links_to_every_page():
    readme, *other_pages = PAGES
    assert set(other_pages) <= {ROOT / link for link in list_links(readme)}


def test_public_names_are_documented():
    documented_names = {word for page in API_PAGES for word in collect_code_words(ROOT / "docs" / page)}
    assert sorted(set(octseg.__all__) - documented_names) == []


def test_citation_version_matches_package():
    citation = yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))
    assert citation["version"] == tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]


@parametrize_pages
def test_code_blocks_parse_and_are_run_or_marked(page):
    blocks = parse_code_blocks(page)
    for index, block in enumerate(blocks):
        assert block.language in ("sh", "python", "toml", "text", "csv", "json"), f"{block}: see tests/docs/runner.py"
        runner.check_syntax(block)
        if block.save_path:
            path = PurePosixPath(block.save_path)
            later_arguments = {
                PurePosixPath(word)
                for later_block in blocks[index:]
                if later_block.language == "sh"
                for _, words in runner.split_commands(later_block)
                for word in words
            }
            assert later_arguments & {path, *path.parents}, f"{block}: no later command uses {path}"
        elif block.language == "toml":
            assert block.skip_reason, f"{block} needs a marker: see tests/docs/runner.py"


def test_link_check_reports_missing_anchor_and_file(tmp_path):
    page = write_page(tmp_path, "# A `b.c`\n\n[1](#a-bc) [2](#a) [3](page.md#a-bc) ![4](missing.png)\n")
    assert list(find_broken_links(page)) == ["#a", "missing.png"]


@pytest.mark.parametrize("line", ["octseg train --step 3", "torchrun -m octseg predict RUN", "octseg fit"])
def test_syntax_check_rejects_invalid_command_in_skipped_block(tmp_path, line):
    [block] = parse_code_blocks(write_page(tmp_path, f"<!-- not run: slow -->\n```sh\n{line}\n```\n"))
    runner.run_blocks([block])
    with pytest.raises(click.UsageError):
        runner.check_syntax(block)


@pytest.mark.parametrize("line", ["octseg describe nothing", "false | cat"])
def test_runner_fails_on_nonzero_exit_code(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    text = f"<!-- save as: a/b.toml -->\n```toml\nx = 1\n```\n\n```sh\ncd a\ncp b.toml \\\n  c.toml\n{line}\n```\n"
    with pytest.raises(AssertionError, match=r"page\.md:6: exit code"):
        runner.run_blocks(parse_code_blocks(write_page(tmp_path, text)))
    assert Path("c.toml").read_text() == "x = 1\n"


@pytest.mark.parametrize("line", ["pip --version", "uv --version"])
def test_runner_rejects_unmarked_installer_command(tmp_path, line):
    with pytest.raises(AssertionError, match="needs a 'not run' marker"):
        runner.run_blocks(parse_code_blocks(write_page(tmp_path, f"```sh\n{line}\n```\n")))
