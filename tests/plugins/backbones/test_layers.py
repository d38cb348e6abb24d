import pytest
import torch
from torch.nn import functional

from octseg.plugins.backbones._layers import resize_and_convolve


@pytest.mark.parametrize("size", [(20, 28), (21, 28)])
def test_resize_and_convolve_matches_interpolate_then_conv2d(size):
    x, weight = torch.randn(2, 5, 10, 14).double(), torch.randn(3, 5, 3, 3).double()
    expected = functional.conv2d(functional.interpolate(x, size, mode="nearest-exact"), weight, padding=1)
    torch.testing.assert_close(resize_and_convolve(x, size, weight), expected)
