import csv

import numpy as np
import pytest

from octseg.core.data.labels.boundaries import extract_boundaries
from octseg.core.data.labels.formats.boundary_csv import read_boundaries, write_boundaries
from octseg.core.data.labels.formats.dispatch import is_annotation
from octseg.errors import OctsegError
from tests.core.data.labels.formats.samples import SHAPE, make_painted_mask, read_sample, write_file


@pytest.mark.parametrize(
    "text",
    [
        "bscan,ascan,ILM,BM\n1,0,1.25,4\n1,2,2,\n",
        "\ufeffB-Scan;A-Scan;ILM;BM;\r\n1;0;1,25;4;\r\n;;;;\r\n1;2;2;NaN;\r\n",
        "Layers, left eye\n\nX\tSlice\tILM\tBM\n2\t1\t2\n0\t1\t1.25\t4",
        ',column,slice,ILM,BM\n0,0.0,1," 1.25",4\n,column,slice,ILM,BM\n1,2.0,1,2,-\n',
    ],
)
def test_parser_accepts_spreadsheet_dialects(tmp_path, text):
    path = write_file(tmp_path / "a.csv", text)
    assert is_annotation(path)
    np.testing.assert_array_equal(read_boundaries(path, (3, 5, 4))["ILM"][1], [1.25, np.nan, 2, np.nan])
    annotation = read_sample(path, (3, 5, 4))
    assert (annotation.names, list(annotation.bscans)) == (("ILM-BM",), [1])
    assert annotation.bscans[1].T.tolist() == [[0, 1, 1, 1, 0], [255] * 5, [0, 0, 255, 255, 255], [255] * 5]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,4,1,2", "counts A-scans from 1"),
        ("3,0,1,2", "counts B-scans from 1"),
        ("0,9,1,2", "A-scan 9, but its scan has 4"),
        ("0,1,1,2\n0,1,1,3", "B-scan 0, A-scan 1 more than once"),
        ("0,1.5,1,2", "must be an integer"),
        (",1,1,2", "must be an integer"),
        ("0,1,1,5,2,5", "Line 2 has more cells"),
        ("0,1,-1,2", "Line 2 has a cell"),
        ("0,1,1,inf", "Line 2 has a cell"),
        ("0,1,absent,absent", "can be absent"),
        ("", "no rows"),
    ],
)
def test_parser_rejects_invalid_rows(tmp_path, rows, message):
    with pytest.raises(OctsegError, match=rf"a\.csv.*{message}"):
        read_sample(write_file(tmp_path / "a.csv", f"bscan,ascan,ILM,BM\n{rows}\n"), (3, 5, 4))


def test_bscan_column_is_optional_only_for_single_bscan(tmp_path):
    path = write_file(tmp_path / "a.csv", "x,ILM,BM\n0,1,2\n")
    assert read_sample(path, (1, 3, 1)).bscans[0].tolist() == [[0], [1], [0]]
    with pytest.raises(OctsegError, match="no 'bscan' column"):
        read_sample(path, (2, 3, 1))


def test_formula_like_names_are_escaped_and_round_trip(tmp_path):
    names = ["=1+1", "+a", "-b", "@c", "'d", "e;=f", 'g,"h"', "rétine", "x"]
    depths = np.random.default_rng(0).uniform(0, 20, (len(names), 2, 30))
    depths[0, 1, 3] = np.nan
    write_boundaries(path := tmp_path / "a.csv", dict(zip(names, depths, strict=True)))
    header = next(csv.reader(path.read_text("utf-8").splitlines()))
    assert header[2:8] == ["'=1+1", "'+a", "'-b", "'@c", "''d", "e;'=f"]
    boundaries = read_boundaries(path, (2, 20, 30))
    assert list(boundaries) == names
    np.testing.assert_allclose(list(boundaries.values()), depths, atol=0.0051)


def test_layers_interrupted_by_optic_disc_round_trip(tmp_path):
    labels = make_painted_mask((1, 0, 2, 25, 6), (2, 0, 8, 30, 15), (0, 10, 0, 14, 20))
    names = ["RNFL top", "RNFL bottom", "RPE top", "RPE bottom"]
    depths = extract_boundaries(labels, [1, 2]).reshape(4, 1, -1)
    write_boundaries(path := tmp_path / "a.csv", dict(zip(names, depths, strict=True)))
    assert "0,25,absent,absent,8.00,15.00" in path.read_text()
    annotation = read_sample(path, SHAPE)
    assert annotation.layers == ("RNFL", "RPE")
    np.testing.assert_array_equal(annotation.bscans[0], labels)
