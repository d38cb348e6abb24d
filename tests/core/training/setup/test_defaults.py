from types import SimpleNamespace

import pytest

from octseg.configs.settings import Settings
from octseg.core.runtime.device import select_hardware
from octseg.core.training.setup.defaults import apply_shape_defaults, select_image_size


@pytest.mark.parametrize(
    ("thickness", "flatten", "expected_size", "expected_crop"),
    [(3, False, (512, 160), 0.5), (3, True, (256, 160), 1), (50, False, (160, 160), 1), (50, True, (160, 160), 1)],
)
def test_flattening_halves_only_the_rows_added_for_thin_layers(thickness, flatten, expected_size, expected_crop):
    mask = SimpleNamespace(shape=(512, 512), counts={1: 512 * thickness}, vertical_run_counts={1: 512})
    settings, hardware = Settings(data="scans", minutes=15, flatten=flatten), select_hardware("cpu")
    settings = apply_shape_defaults(settings, hardware, select_image_size(settings, hardware, [mask]))
    assert (settings.size, settings.augment.crop) == (expected_size, expected_crop)
