import pytest
import torch
from torch import nn

from octseg import IGNORE, Geometry, Warp

FULL_GEOMETRY = Geometry(scale=0.2, stretch=0.2, shift=0.2, rotation=20, tilt=0.1, bend=0.05)


@pytest.fixture(params=range(4), autouse=True)
def random_seed(request):
    torch.manual_seed(request.param)


def test_warp_commutes_with_pointwise_network():
    """A pointwise linear network is equivariant under every warp."""
    network, images = nn.Conv2d(1, 3, 1), torch.rand(6, 1, 30, 50)
    warp = Warp.random(FULL_GEOMETRY, images)
    difference = (warp(network(images)) - network(warp(images))).abs().amax(1)
    assert 0.3 < warp.valid.float().mean() < 1
    assert difference[warp.valid].max() < 2e-3 < difference[~warp.valid].max()


def test_flips_and_quarter_turns_commute_with_symmetric_network():
    network, images = nn.Sequential(nn.AvgPool2d(3, 1, 1), nn.Conv2d(1, 3, 1), nn.Tanh()), torch.rand(8, 1, 24, 24)
    warp = Warp.random(Geometry(quarter_turns=True), images)
    torch.testing.assert_close(warp(network(images)), network(warp(images)), atol=1e-4, rtol=0)


def test_flips_and_quarter_turns_generate_all_eight_symmetries():
    image = torch.rand(9, 9)
    symmetries = torch.stack([x.rot90(k) for x in (image, image.fliplr()) for k in range(4)])
    images = image.expand(200, 1, 9, 9)
    warp = Warp.random(Geometry(quarter_turns=True), images)
    errors, symmetry_indices = (warp(images) - symmetries).abs().amax((2, 3)).min(1)
    assert errors.max() < 1e-4
    assert set(symmetry_indices.tolist()) == set(range(8))
    assert warp.valid.all()


def test_rotation_preserves_circle_in_non_square_image():
    y, x = torch.meshgrid(torch.arange(40.0) - 19.5, torch.arange(120.0) - 59.5, indexing="ij")
    gaussian = torch.exp(-(x**2 + y**2) / 60).expand(4, 1, 40, 120)
    torch.testing.assert_close(Warp.random(Geometry(rotation=90), gaussian)(gaussian), gaussian, atol=0.02, rtol=0)


def test_warped_labels_match_image_and_are_ignored_out_of_bounds():
    labels = torch.randint(1, 4, (6, 3, 5)).repeat_interleave(10, 1).repeat_interleave(10, 2)
    warp = Warp.random(FULL_GEOMETRY, labels[:, None].float())
    warped, interpolated = warp.labels(labels), warp(labels[:, None].float())[:, 0]
    assert (warped[~warp.valid] == IGNORE).all()
    assert set(warped[warp.valid].tolist()) == {1, 2, 3}
    assert (warped == interpolated.round())[warp.valid].float().mean() > 0.97
    assert (warp.mask(labels > 0) == warp.valid).float().mean() > 0.999


def test_crop_preserves_scale_and_covers_all_offsets():
    ramp = torch.arange(100.0).expand(200, 1, 4, 100)
    crops = Warp.random(Geometry(flip=False), ramp, 32)(ramp)[:, 0, 0]
    torch.testing.assert_close(crops.diff(), torch.ones(200, 31), atol=1e-3, rtol=0)
    assert (0 <= crops.min() < 2, 97 < crops.max() <= 99) == (True, True)
