from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from octseg.core.data.labels.formats.coco import list_coco_images
from octseg.core.data.labels.formats.files import read_json
from octseg.errors import OctsegError
from tests.core.data.labels.formats.samples import get_corners, make_coco, make_labelme, make_painted_mask, read_sample


def make_segmentation(*box):
    return [np.ravel(get_corners(*box)).tolist()]


def test_parser_resolves_names_overlaps_and_path_suffixes(tmp_path):
    file_names = ["C:\\export\\p1\\1.png", "p2/1.png", "1.png"]
    annotations = [
        (0, 7, make_segmentation(4, 4, 6, 6)),
        (0, 2, make_segmentation(2, 3, 12, 9)),
        (1, 7, make_segmentation(0, 0, 3, 1)),
    ]
    path = make_coco(tmp_path / "a.json", *annotations, file_names=file_names)
    assert list_coco_images(path) == ["C:/export/p1/1.png", "p2/1.png", "1.png"]
    expected = {
        "p1": make_painted_mask((1, 2, 3, 12, 9), (2, 4, 4, 6, 6)),
        "p2": make_painted_mask((2, 0, 0, 3, 1)),
        "p3": make_painted_mask(),
    }
    for directory, labels in expected.items():
        annotation = read_sample(path, image_path=f"images/{directory}/1.png")
        assert annotation.names == ("IRF", "SRF")
        assert_array_equal(annotation.bscans[0], labels)
    with pytest.raises(OctsegError, match=r"does not list 2\.png"):
        read_sample(path, image_path="p1/2.png")
    with pytest.raises(OctsegError, match="Several listed images match"):
        read_sample(make_coco(tmp_path / "b.json", file_names=file_names[:2]), image_path="p3/1.png")
    assert list_coco_images(make_labelme(tmp_path / "c.json")) == []


@pytest.mark.parametrize("counts", [[43, 6, 14, 6, 14, 2, 18, 2, 495], "[16>00L40m>"])
def test_parser_decodes_plain_and_compressed_run_lengths(tmp_path, counts):
    # The string is the pycocotools encoding of the list.
    annotation = read_sample(make_coco(tmp_path / "a.json", (0, 2, {"size": [20, 30], "counts": counts})))
    assert_array_equal(annotation.bscans[0], make_painted_mask((1, 2, 3, 4, 9), (1, 4, 3, 6, 5)))


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        ((0, 2, []), "bounding box without a segmentation"),
        ((0, 2, {"size": [20, 30], "counts": [5, 10**12]}), "does not sum to"),
        ((0, 2, {"size": [10**6, 10**6], "counts": [10**12]}), "for a scan of"),
        ((0, 3, make_segmentation(0, 0, 2, 2)), "does not list"),
    ],
)
def test_parser_rejects_invalid_annotations(tmp_path, annotation, message):
    with pytest.raises(OctsegError, match=rf"a\.json.*{message}"):
        read_sample(make_coco(tmp_path / "a.json", annotation))


def test_index_is_cached_until_file_changes(tmp_path):
    path = make_coco(tmp_path / "a.json")
    with mock.patch("octseg.core.data.labels.formats.coco.read_json", wraps=read_json) as read_json_spy:
        with ThreadPoolExecutor(4) as pool:
            assert {annotation.names for annotation in pool.map(read_sample, [path] * 16)} == {()}
        assert read_json_spy.call_count == 1
        assert read_sample(make_coco(path, (0, 2, make_segmentation(0, 0, 2, 2)))).names == ("IRF",)
