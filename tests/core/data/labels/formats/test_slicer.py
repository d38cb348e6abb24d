from itertools import permutations

import nrrd
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from octseg.core.data.scans.scan import Grid
from octseg.errors import OctsegError
from tests.core.data.labels.formats.samples import get_shared_sample, make_slicer, read_sample, write_file

SEGMENTS = [("IRF", 0, 1), ("SRF", 0, 2)]
AFFINE = np.array([[0, -0.0039, 0, 3], [0.0117, 0, 0, -2], [0, 0, 0.12, 7], [0, 0, 0, 1]])
CROP = np.random.default_rng(0).integers(0, 3, (4, 3, 2), np.uint8)


def make_translation(*offset):
    matrix = np.eye(4)
    matrix[:3, 3] = offset
    return matrix


def stack_bscans(annotation):
    return np.stack(list(annotation.bscans.values()))


def test_real_files_map_segments_by_name():
    single_layer_path = get_shared_sample("slicer/Segmentation.seg.nrrd")
    overlapping_path = get_shared_sample("slicer/SegmentationOverlapping.seg.nrrd")
    annotation = read_sample(single_layer_path, (34, 128, 128))
    assert (len(annotation.names), annotation.names[0], annotation.empty_is_ambiguous) == (7, "ribs", True)
    assert_array_equal(stack_bscans(annotation), nrrd.read(str(single_layer_path))[0].T)
    annotation = read_sample(overlapping_path, (34, 128, 128))
    first_layer, second_layer = nrrd.read(str(overlapping_path))[0]
    labels = stack_bscans(annotation).T
    assert annotation.names[7] == "overlapping sphere"
    assert_array_equal(labels[second_layer == 0], first_layer[second_layer == 0])
    assert set(labels[(second_layer == 1) & np.isin(first_layer, [0, 7])]) == {8}
    with pytest.raises(OctsegError, match="for a scan of 34x128x128"):
        read_sample(single_layer_path, (40, 128, 128))


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("axes", [(2, 1, 0), (1, 2, 0)])
def test_cropped_flipped_and_permuted_file_is_aligned_to_grid(tmp_path, order, axes):
    expected = np.pad(CROP, [(2, 3), (1, 4), (3, 1)]).transpose(axes)
    affine = (AFFINE @ make_translation(5, 1, 3) @ np.diag([-1, 1, 1, 1]))[:, [*order, 3]]
    path = make_slicer(tmp_path / "a.seg.nrrd", CROP[::-1].transpose(order), SEGMENTS, affine)
    assert_array_equal(stack_bscans(read_sample(path, expected.shape, grid=Grid(AFFINE, axes))), expected)


def test_scan_without_grid_uses_reference_offset_and_clips_empty_margin(tmp_path):
    fields = {"Segmentation_ReferenceImageExtentOffset": "1 0 -1"}
    path = make_slicer(tmp_path / "a.seg.nrrd", np.pad(CROP, 1).astype("i2"), SEGMENTS, AFFINE, **fields)
    assert_array_equal(stack_bscans(read_sample(path, (3, 5, 9))), np.pad(CROP, [(2, 3), (1, 1), (0, 1)]).T)


def test_legacy_file_has_layer_per_segment_and_smaller_segment_takes_precedence(tmp_path):
    voxels = np.array([[0, 1, 0, 0], [1, 1, 1, 0]], np.uint8)[..., None, None]
    path = make_slicer(tmp_path / "a.seg.nrrd", voxels, [("cyst",), ("retina",)])
    annotation = read_sample(write_file(path, path.read_bytes().replace(b"retina", "rétine".encode())), (1, 1, 4))
    assert (annotation.names, annotation.bscans[0].tolist()) == (("cyst", "rétine"), [[2, 1, 2, 0]])


def test_single_voxel_file_is_empty_segmentation(tmp_path):
    path = make_slicer(tmp_path / "a.seg.nrrd", np.zeros((1, 1, 1), "u1"), SEGMENTS)
    assert_array_equal(stack_bscans(read_sample(path, (2, 3, 4), grid=Grid(AFFINE))), np.zeros((2, 3, 4)))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (make_translation(0.5, 0, 0), "not aligned"),
        (np.diag([2, 1, 1, 1]), "not aligned"),
        (make_translation(7, 0, 0), "labels voxels outside"),
        (make_translation(-9, 0, 0), "labels voxels outside"),
        (make_translation(0, 900, 0), "more than 16 voxels beyond"),
    ],
)
def test_parser_rejects_mismatched_geometry(tmp_path, transform, message):
    path = make_slicer(tmp_path / "a.seg.nrrd", CROP, SEGMENTS, AFFINE @ transform)
    with pytest.raises(OctsegError, match=message):
        read_sample(path, (6, 8, 9), grid=Grid(AFFINE))
