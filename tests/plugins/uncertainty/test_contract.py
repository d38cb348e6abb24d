import pytest

from octseg.testing import EstimatorContract
from tests.helpers import list_built_in_names


class TestContract(EstimatorContract):
    @pytest.fixture(params=list_built_in_names("uncertainty"))
    def name(self, request):
        return request.param
