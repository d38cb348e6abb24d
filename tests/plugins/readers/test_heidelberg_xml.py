import pytest
from numpy.testing import assert_array_equal

from octseg import Acquisition, OctsegError
from tests.plugins.readers import builders
from tests.plugins.readers.builders import BSCAN_SPACING, make_volume
from tests.plugins.readers.dispatch import get_reader, read_scan


@pytest.mark.parametrize(
    ("bscan_count", "end_tag", "pattern"), [(1, "End", "line"), (1, "Center", "circle"), (3, "End", "radial")]
)
def test_xml_detects_pattern(tmp_path, bscan_count, end_tag, pattern):
    pixels = make_volume((bscan_count, 12, 20))
    scan = read_scan(
        builders.write_xml(
            tmp_path / "a.xml", pixels, eye="", lines=builders.make_radial_lines(bscan_count), end_tag=end_tag
        )
    )
    assert_array_equal(scan.pixels, pixels)
    assert scan.acquisition == Acquisition(BSCAN_SPACING, "header", pattern=pattern)


def test_xml_requires_images_and_skips_unrelated_xml(tmp_path):
    path = builders.write_xml(tmp_path / "a.xml", make_volume())
    (tmp_path / "other.xml").write_text("<annotation/>")
    assert [get_reader(path).takes(file) for file in (path, tmp_path / "other.xml")] == [True, False]
    get_reader(path).companions(path)[1].unlink()
    with pytest.raises(OctsegError, match=r"a\.xml is missing 1 of its 3"):
        read_scan(path)
