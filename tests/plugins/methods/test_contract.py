import pytest

from octseg.testing import MethodContract
from tests.helpers import list_built_in_names


class TestContract(MethodContract):
    @pytest.fixture(params=list_built_in_names("methods"))
    def name(self, request):
        return request.param
