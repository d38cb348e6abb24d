import numpy as np
import pytest

from octseg.core.data.labels.annotation import UNLABELED
from octseg.core.data.labels.boundaries import ABSENT, extract_boundaries, rasterize_boundaries, rasterize_stored_labels
from octseg.errors import OctsegError
from tests.core.data.labels.formats.samples import make_blank_scan

NAN = np.nan


def rasterize_columns(boundaries, layers=(), height=8):
    """Return the class names, and each A-scan as a string of label values with ? for unlabeled pixels."""
    arrays = {name: np.array([depths], float) for name, depths in boundaries.items()}
    annotation = rasterize_boundaries(arrays, (1, height, len(next(iter(boundaries.values())))), layers)
    columns = annotation.bscans[0].T
    return annotation.names, [
        "".join("?" if value == UNLABELED else str(value) for value in column) for column in columns
    ]


def test_rasterize_assigns_row_to_band_containing_its_center():
    actual = rasterize_columns({"ILM": [1, 1.4, 1.6], "IPL": [3, 4, 5], "BM": [6, 8, 11]})
    assert actual == (("ILM-IPL", "IPL-BM"), ["01122200", "01112222", "00111222"])


def test_missing_boundary_leaves_only_adjacent_intervals_unlabeled():
    _, columns = rasterize_columns({"a": [NAN, 1, 1, NAN], "b": [3, NAN, 3, NAN], "c": [6, 6, NAN, NAN]})
    assert columns == ["???22200", "0?????00", "011?????", "????????"]


def test_layers_setting_names_bands_or_selects_boundaries():
    boundaries = {"ILM": [1], "RNFL-GCL": [2], "IPL": [NAN], "OPL": [5], "BM": [7]}
    assert rasterize_columns(boundaries, list("abcd")) == (tuple("abcd"), ["01???440"])
    assert rasterize_columns(boundaries, ["ILM-RNFL-GCL", "opl-bm"]) == (("ILM-RNFL-GCL", "opl-bm"), ["01000220"])
    assert rasterize_columns(boundaries, ["ILM-BM"]) == (("ILM-BM",), ["01111110"])
    with pytest.raises(OctsegError, match="do not define the layers ILM-RNFL"):
        rasterize_columns({"ILM": [1], "BM": [7]}, ["ILM-RNFL"])


def test_paired_boundaries_leave_gaps_and_propagate_missing_across_absent_layers():
    b_top = [4, ABSENT, ABSENT, ABSENT]
    pairs = {"a top": [1, 1, NAN, ABSENT], "a bottom": [2, 2, NAN, ABSENT]}
    pairs |= {"b top": b_top, "b bottom": np.add(b_top, 1)}
    pairs |= {"c top": [6, 6, 6, ABSENT], "c bottom": [7, 7, 7, ABSENT]}
    assert rasterize_columns(pairs) == (tuple("abc"), ["01002030", "01000030", "??????30", "00000000"])


def test_crossings_are_resolved_within_tolerance_and_unlabeled_beyond():
    _, columns = rasterize_columns({"a": [1, 1, 1, 3, 7], "b": [2, 2, 2, 2, 1], "c": [7] * 5})
    assert columns[2:] == ["01222220", "00022220", "????????"]


@pytest.mark.parametrize(
    ("boundaries", "message"),
    [
        ({"BM": [6, 6], "ILM": [2, 2]}, "ILM lies above"),
        ({"ILM": [2]}, "requires two boundaries"),
        ({"ILM": [2], "BM": [310]}, "outside the scan's 8 rows"),
        ({"ILM": [2], "BM": [3e38]}, "not a number within"),
        ({"ILM": [ABSENT], "BM": [ABSENT]}, "can be absent"),
        ({str(index): [1] for index in range(65)}, "64 classes"),
    ],
)
def test_rasterize_rejects_invalid_boundaries(boundaries, message):
    with pytest.raises(OctsegError, match=message):
        rasterize_columns(boundaries)


def test_stored_labels_cover_only_annotated_bscans_and_ascans():
    top, fluid = np.full((61, 12), NAN), np.full((61, 8, 12), NAN)
    top[5:60:5, 2:9], fluid[5:60:5] = 1, 0
    fluid[5, 3, [4, 10]], fluid[10, :, 3] = 1, NAN
    annotation = rasterize_stored_labels(
        make_blank_scan(fluid.shape, boundaries={"ILM": top, "BM": top + 5}, regions={"fluid": fluid})
    )
    assert (annotation.names, annotation.layers) == (("ILM-BM", "fluid"), ("ILM-BM",))
    assert list(annotation.bscans) == list(range(5, 60, 5))
    assert annotation.bscans[5][3].tolist() == [255, 255, 1, 1, 2, 1, 1, 1, 1, 255, 2, 255]
    assert annotation.bscans[10][0].tolist() == [255, 255, 0, 255, 0, 0, 0, 0, 0, 255, 255, 255]


def test_stored_labels_skip_empty_boundary_unless_requested():
    depths = {"ILM": np.ones((1, 2)), "RNFL": np.full((1, 2), NAN), "BM": np.full((1, 2), 3.0)}
    scan = make_blank_scan((1, 4, 2), boundaries=depths)
    assert rasterize_stored_labels(scan).names == ("ILM-BM",)
    assert rasterize_stored_labels(scan, ["retina"]).bscans[0][:, 0].tolist() == [0, 1, 1, 0]
    assert rasterize_stored_labels(scan, ["ILM-RNFL"]).bscans[0][:, 0].tolist() == [0, 255, 255, 255]


@pytest.mark.parametrize("seed", range(10))
def test_extract_boundaries_inverts_rasterization(seed):
    rng = np.random.default_rng(seed)
    layer_count, height, width = rng.integers(1, 9), rng.integers(5, 60), rng.integers(20, 40)
    depths = np.sort(rng.uniform(0, height, (layer_count + 1, 1, width)), axis=0)
    labels = rasterize_boundaries(dict(zip("abcdefghi", depths, strict=False)), (1, height, width)).bscans[0]
    rounded_depths = np.stack([depths[:-1, 0], depths[1:, 0]], axis=1).round()
    expected = np.where(rounded_depths[:, :1] == rounded_depths[:, 1:], NAN, rounded_depths)
    np.testing.assert_array_equal(extract_boundaries(labels, range(1, layer_count + 1)), expected)
