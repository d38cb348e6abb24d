import pytest

from octseg.testing import BackboneContract
from tests.helpers import list_built_in_names


class TestContract(BackboneContract):
    distinct_passes = 6

    @pytest.fixture(params=list_built_in_names("backbones"))
    def name(self, request):
        return request.param
