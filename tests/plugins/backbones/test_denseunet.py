import pytest

from tests.plugins.backbones.networks import build_untrained_network


def test_denseunet161_parameter_count_matches_paper():
    network = build_untrained_network("denseunet", scales=1, encoder="densenet161")
    assert sum(parameter.numel() for parameter in network.parameters()) == pytest.approx(49.5e6, rel=0.01)
