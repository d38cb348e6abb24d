"""Contract tests for plugin authors, which the built-in components also pass. They require pytest.

    class TestMyMethod(MethodContract):
        method = "my-method"

To run a contract over several components, override its `name` fixture with a parametrized one.
The public names are those in `__init__.pyi`.
"""

import lazy_loader
import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{module}" for module in ("backbones", "contract", "estimators", "methods", "readers"))
)
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
