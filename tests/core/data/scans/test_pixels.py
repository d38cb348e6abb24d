import numpy as np
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays

from octseg.core.data.scans.pixels import to_uint8


@settings(derandomize=True, deadline=None)
@given(arrays(np.uint8, (5, 7)))
def test_to_uint8_is_invariant_to_bit_depth(scan):
    uint16_scan = scan.astype(np.uint16)
    for variant in (
        uint16_scan,
        uint16_scan * 16,
        uint16_scan * 257,
        uint16_scan.astype(np.int32) - 100,
        scan / 255,
        scan.astype(np.float32) / 255,
    ):
        np.testing.assert_array_equal(to_uint8(variant), to_uint8(scan))


def test_to_uint8_maps_nan_to_0_and_infinity_to_255():
    assert to_uint8(np.array([[np.nan, 1, 3, np.inf]])).tolist() == [[0, 0, 255, 255]]
