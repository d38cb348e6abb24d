import pytest
import torch

from octseg import paste, random_boxes


@pytest.mark.parametrize("seed", range(4))
def test_pasted_boxes_have_requested_area_and_probability(seed):
    torch.manual_seed(seed)
    images = torch.zeros(200, 1, 60, 90)
    boxes = random_boxes(images, area=(0.2, 0.2), chance=0.5)
    areas = paste(images, images + 1, boxes).mean((1, 2, 3))
    assert 0.35 < (areas > 0).float().mean() < 0.65
    assert ((areas[areas > 0] - 0.2).abs() < 0.02).all()
