import pytest
from numpy.testing import assert_array_equal

from octseg.errors import OctsegError
from tests.core.data.labels.formats.samples import make_painted_mask, read_sample, write_file


@pytest.mark.parametrize(
    ("names_path", "content", "expected_names"),
    [
        ("set/labels/train/classes.txt", "\ufeffIRF\r\nno\r\n\r\n", ("IRF", "no")),
        ("data.yaml", "nc: 2\nnames: [IRF, no]", ("IRF", "no")),
        ("set/dataset.yaml", "names:\n  1: no\n  0: IRF", ("IRF", "no")),
        ("set/notes.md", "", ("class 0", "class 1")),
    ],
)
def test_parser_reads_polygons_and_finds_class_names(tmp_path, names_path, content, expected_names):
    write_file(tmp_path / names_path, content)
    lines = "1 0.2 0.2 0.3 0.2 0.3 0.3 0.2 0.3\n\n0 0.1 0.1 0.5 0.1 0.5 0.4 0.1 0.4\n"
    annotation = read_sample(write_file(tmp_path / "set/labels/train/a.txt", lines))
    assert annotation.names == expected_names
    assert_array_equal(annotation.bscans[0], make_painted_mask((1, 3, 2, 15, 8), (2, 6, 4, 9, 6)))
    assert_array_equal(read_sample(write_file(tmp_path / "set/labels/train/b.txt", "")).bscans[0], make_painted_mask())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0.5 0.5 0.2 0.2", "bounding box, not a polygon"),
        ("0 0.1 0.1 0.5 0.1 0.5 0.4 0.1", "x, y pairs"),
        ("0 3 2 15 2 15 8", "fraction of the image size"),
        ("1 0.1 0.1 0.5 0.1 0.5 0.4", "uses class 1"),
    ],
)
def test_parser_rejects_invalid_lines(tmp_path, line, message):
    write_file(tmp_path / "classes.txt", "IRF")
    with pytest.raises(OctsegError, match=rf"a\.txt: Line 1 .*{message}"):
        read_sample(write_file(tmp_path / "a.txt", line))
