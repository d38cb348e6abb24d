import pytest
import torch

from octseg.core.networks.dropout import BitDropout


@pytest.mark.parametrize("p", [0.05, 0.3, 0.5])
def test_bit_dropout_behaves_like_standard_dropout(p):
    torch.manual_seed(0)
    x = (torch.rand(3, 7, 99, 101) + 1).to(memory_format=torch.channels_last)
    y = BitDropout(p)(x)
    keep_mask = y != 0
    torch.testing.assert_close(y[keep_mask], x[keep_mask] / (1 - p), rtol=1e-4, atol=0)
    assert y.stride() == x.stride()
    assert keep_mask.float().mean().item() == pytest.approx(1 - p, abs=0.004)
    assert (keep_mask[:, 0] & keep_mask[:, 1]).float().mean().item() == pytest.approx((1 - p) ** 2, abs=0.01)
    assert BitDropout(p).eval()(x) is x
