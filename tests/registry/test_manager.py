import pytest

from octseg import OctsegError, hookimpl
from octseg.core.method.hooks import HookDispatcher


class ConstantPlugin:
    def __init__(self, result):
        self.result = result

    @hookimpl
    def uncertainty(self):
        return self.result


def test_last_plugin_takes_precedence():
    assert HookDispatcher(ConstantPlugin("default"), ConstantPlugin("override")).uncertainty(None) == "override"


def test_hook_returning_none_does_not_fall_through():
    with pytest.raises(OctsegError, match="'uncertainty' hook of ConstantPlugin returned nothing"):
        HookDispatcher(ConstantPlugin("default"), ConstantPlugin(None)).uncertainty(None)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"loss": lambda self: 1}, "needs the @octseg.hookimpl"),
        ({"los": hookimpl(lambda self: 1)}, "unknown hook 'los'"),
        ({"loss": hookimpl(lambda self, bach: 1)}, "bach"),
    ],
)
def test_invalid_hook_implementation_is_rejected(members, message):
    with pytest.raises(OctsegError, match=message):
        HookDispatcher(type("InvalidPlugin", (), members)())
