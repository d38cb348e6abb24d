"""Run every page's code blocks. This takes minutes, so it requires `pytest -m docs`."""

import os
import socket
import sysconfig

import pytest

import octseg
from tests.docs import runner
from tests.docs.pages import PAGES, parse_code_blocks
from tests.docs.sample_files import copy_sample_files, write_sample_files

pytestmark = pytest.mark.docs


@pytest.fixture(scope="session")
def sample_directory(tmp_path_factory):
    return write_sample_files(tmp_path_factory.mktemp("samples"))


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    """Use an empty working directory, this environment's scripts, shortened training, and `torchrun` on loopback."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    for name in ("train", "compare"):
        monkeypatch.setattr(octseg, name, runner.shorten_workflow(getattr(octseg, name)))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PET_MASTER_PORT", str(probe.getsockname()[1]))
    monkeypatch.setenv("PET_MASTER_ADDR", "127.0.0.1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def has_runnable_code(page):
    return any(block.language in ("sh", "python") and not block.skip_reason for block in parse_code_blocks(page))


@pytest.mark.parametrize("page", list(filter(has_runnable_code, PAGES)), ids=lambda page: page.name)
def test_page_code_runs_without_error(page, sample_directory, tmp_path):
    blocks = parse_code_blocks(page)
    copy_sample_files(sample_directory, tmp_path, blocks)
    runner.run_blocks(blocks)
