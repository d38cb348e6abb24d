import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.hard_sets import read_rows
from benchmarks.recipes import list_pool
from octseg import Geometry, Warp
from octseg.core.data.phantom import generate_phantom
from octseg.core.data.scans.pixels import resize_labels, resize_scan, to_uint8
from octseg.core.transforms.flatten import Band, Flattening

HEIGHT, WIDTH = 256, 192
NARROW_BAND = Band(above=0.05, below=0.05, margin=0.04)
COLUMNS = (torch.arange(WIDTH) + 0.5) / WIDTH
DEPTHS = (torch.arange(HEIGHT)[:, None] + 0.5) / HEIGHT


def make_layer(center, half_thickness):
    return (DEPTHS - center).abs() < half_thickness


def make_scan(tissue, brightness=0.6):
    """Return a (1, 1, H, W) image with speckle on `tissue` and noise elsewhere."""
    return ((tissue * brightness) * (1 + 0.2 * torch.randn(HEIGHT, WIDTH)) + 0.1 * torch.rand(HEIGHT, WIDTH))[
        None, None
    ].clamp(0, 1)


def get_band_mask(image, band=NARROW_BAND):
    flattening = Flattening.from_images(image, band)
    return flattening.restore_maps(torch.ones(1, 1, image.shape[2] // 2, image.shape[3]), 0.0)[0, 0] > 0.5


def test_band_follows_analytic_center_line():
    center = 0.5 + 0.2 * torch.sin(2 * torch.pi * COLUMNS)
    flattening = Flattening.from_images(make_scan(make_layer(center, 0.06)), NARROW_BAND)
    error = (flattening.top + flattening.height / 2)[0, 0] - center
    assert error[20:-20].abs().max() < 0.025
    assert flattening.height.item() < 0.35


TISSUES = {
    "detachment": make_layer(0.75, 0.02) | make_layer(0.68 - 0.5 * torch.exp(-(((COLUMNS - 0.5) / 0.15) ** 2)), 0.05),
    "myopia": make_layer(0.9 - 3.6 * (COLUMNS - 0.5) ** 2, 0.08),
    "tilt": make_layer(1.2 * COLUMNS - 0.1, 0.08),
    "optic nerve head": make_layer(0.3 + 0.5 * torch.exp(-(((COLUMNS - 0.5) / 0.05) ** 2)), 0.08),
    "top edge": make_layer(torch.zeros(WIDTH), 0.15),
}


@pytest.mark.parametrize("brightness", [0.25, 0.7])
@pytest.mark.parametrize("name", TISSUES)
def test_band_contains_all_tissue(name, brightness):
    assert get_band_mask(make_scan(TISSUES[name], brightness))[TISSUES[name]].all()


def test_band_contains_dim_retina_beside_bright_overlay():
    tissue = make_layer(torch.full((WIDTH,), 0.3), 0.08)
    image = (0.25 * make_scan(tissue)).masked_fill(make_layer(torch.full((WIDTH,), 0.9), 0.03), 1)
    assert get_band_mask(image)[tissue].all()


def test_band_contains_dim_curved_periphery():
    tissue = make_layer(0.3 + 4 * (0.3 - COLUMNS).clamp(min=0) ** 2, 0.08)
    assert get_band_mask(make_scan(tissue) * torch.where(COLUMNS < 0.3, 0.15, 1))[tissue].all()


def test_band_contains_all_labels_of_random_phantoms():
    phantoms = [generate_phantom(np.random.default_rng(seed), (128, 96)) for seed in range(40)]
    images = torch.tensor(np.stack([phantom.pixels for phantom in phantoms]))[:, None] / 255
    labels = torch.tensor(np.stack([phantom.labels for phantom in phantoms]))
    band = Band.from_labels(zip(images[:2, 0], labels[:2], strict=True))
    masks = torch.stack([get_band_mask(image[None], band) for image in images])
    assert masks[labels > 0].all()
    assert masks.float().mean() < 0.9


def test_white_borders_do_not_move_or_widen_band():
    image = make_scan(make_layer(torch.full((WIDTH,), 0.6), 0.08))
    borders = (0.25 * COLUMNS > DEPTHS) | (0.9 + 0.1 * COLUMNS < DEPTHS) | (COLUMNS < 0.005)
    expected, actual = (Flattening.from_images(x, NARROW_BAND) for x in (image, image.masked_fill(borders, 1)))
    torch.testing.assert_close((actual.top, actual.height), (expected.top, expected.height), atol=0.02, rtol=0)


@pytest.mark.parametrize(
    "image", [torch.zeros(64, 48), torch.full((64, 48), 0.5), torch.ones(64, 48), torch.rand(64, 48)]
)
def test_scan_without_retina_is_kept_whole(image):
    assert get_band_mask(image[None, None]).all()


def test_vitreous_labels_disable_flattening():
    image = make_scan(make_layer(torch.full((WIDTH,), 0.6), 0.08))
    assert Band.from_labels([(image[0, 0], (DEPTHS < 0.5).expand(-1, WIDTH).byte())]) is None


def test_stray_label_pixels_and_empty_masks_do_not_widen_band():
    tissue = make_layer(torch.full((WIDTH,), 0.6), 0.08)
    image, labels = make_scan(tissue)[0, 0], tissue.byte()
    labels[0, :3] = 1
    assert Band.from_labels([(image, labels), (image, 0 * labels)]) == Band.from_labels([(image, tissue.byte())])


def test_restore_inverts_flatten_on_coordinate_map():
    flattening = Flattening.from_images(make_scan(make_layer(0.3 + 0.4 * COLUMNS, 0.1)), NARROW_BAND)
    depths = DEPTHS.expand(1, 1, HEIGHT, WIDTH)
    restored = flattening.restore_maps(flattening.flatten_images(depths), torch.nan)
    assert 0.2 < restored.isfinite().float().mean() < 0.5
    assert (restored - depths).nan_to_num().abs().max() < 0.5 / HEIGHT


def test_composed_warp_equals_warp_of_flattened_image():
    flattening = Flattening.from_images(make_scan(make_layer(0.3 + 0.4 * COLUMNS, 0.1)), NARROW_BAND)
    coordinates = torch.stack(torch.broadcast_tensors(DEPTHS, COLUMNS))[None]
    flattened = flattening.flatten_images(coordinates)
    warp = Warp.random(Geometry(stretch=0.25, shift=0.1, tilt=0.08, bend=0.04), flattened)
    difference = Warp(warp.x, flattening.to_scan_rows(warp.x, warp.y))(coordinates) - warp(flattened)
    assert (difference * warp.valid).abs().max() < 1e-3


@pytest.mark.parametrize("manifest", ["kermany-lesions/10pct.csv", "mgu-layers/5pct.csv"])
def test_band_contains_labels_of_unseen_real_scans(manifest, real_data):
    def read_pair(image, mask):
        pixels = resize_scan(to_uint8(np.asarray(Image.open(image).convert("L"))), (HEIGHT, WIDTH))
        foreground = resize_labels(np.asarray(Image.open(mask)), (HEIGHT, WIDTH)) > 0
        return torch.tensor(pixels) / 255, torch.tensor(foreground).byte()

    rows = [row for row in read_rows(real_data / manifest) if row["split"] == "train" and row["mask"]]
    band = Band.from_labels(read_pair(row["image"], row["mask"]) for row in rows)
    pairs = [read_pair(*paths) for paths in list_pool(real_data / manifest)]
    masks = torch.stack([get_band_mask(image[None, None], band) for image, _ in pairs])
    assert masks[torch.stack([labels for _, labels in pairs]) > 0].double().mean() > 0.999
    assert masks.float().mean() < 0.9
