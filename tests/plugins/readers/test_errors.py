import sys

import pytest

from octseg import OctsegError
from tests.plugins.readers.dispatch import read_scan


@pytest.mark.parametrize(("name", "extra"), [("a.vol", "heidelberg"), ("a.e2e", "heidelberg"), ("a.mhd", "metaimage")])
def test_import_error_names_missing_extra(tmp_path, monkeypatch, name, extra):
    for module in ("SimpleITK", "eyepy.io.he.vol_reader", "eyepy.io.he.e2e_format"):
        monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / name).write_bytes(b"x")
    with pytest.raises(OctsegError, match=rf"{name}.*'\.\[{extra}\]"):
        read_scan(tmp_path / name)
