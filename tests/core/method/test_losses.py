import pytest
import torch
from torch.nn import functional

from octseg import IGNORE, cross_entropy, dice_loss, masked_mean


def test_cross_entropy_matches_torch_and_losses_are_zero_if_all_ignored():
    logits, labels, class_weights = torch.randn(2, 3, 5, 5), torch.randint(0, 3, (2, 5, 5)), torch.rand(3)
    labels[0] = IGNORE
    expected = functional.cross_entropy(logits, labels, class_weights, ignore_index=IGNORE)
    torch.testing.assert_close(cross_entropy(logits, labels, class_weights), expected)
    assert cross_entropy(logits[:1], labels[:1]) == dice_loss(logits[:1], labels[:1]) == 0


@pytest.mark.parametrize(("values_shape", "mask_shape"), [((4, 1, 8, 8), (4, 8, 8)), ((4, 3, 8, 8), (4, 1, 8, 8))])
def test_masked_mean_rejects_mask_that_would_broadcast(values_shape, mask_shape):
    with pytest.raises(ValueError, match="equal shapes"):
        masked_mean(torch.ones(values_shape), torch.ones(mask_shape))
