"""Selection of the installed reader by file suffix."""

from functools import cache

from octseg import Reader
from octseg.registry import discovery


@cache
def _load_readers():
    return [discovery.load_component("readers", name, Reader)() for name in discovery.list_names("readers")]


def get_reader(path):
    return next(reader for reader in _load_readers() if path.name.endswith(reader.suffixes))


def read_scan(path):
    return get_reader(path).read(path)
