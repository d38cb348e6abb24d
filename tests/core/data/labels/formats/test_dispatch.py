import gzip
import random
import re
import time
import tracemalloc
import zipfile

import numpy as np
import pytest

from octseg.core.data.labels.annotation import UNLABELED
from octseg.core.data.labels.formats.dispatch import is_annotation
from octseg.errors import OctsegError
from tests.core.data.labels.formats.samples import (
    SHAPE,
    make_coco,
    make_iowa,
    make_labelme,
    make_slicer,
    read_sample,
    write_all_formats,
    write_file,
)

FUZZ_VALUES = [b"-1", b"0", b"1e308", b"NaN", b"99999999999999999999", b"4096", b"null", b"[]", b'"Secret"', b"Secret"]


def mutate_bytes(data, rng):
    offset = rng.randrange(len(data))
    match rng.randrange(4):
        case 0:
            return data[:offset] + rng.randbytes(1) + data[offset + 1 :]
        case 1:
            return data[:offset] + data[offset + rng.randrange(1, 20) :]
        case 2:
            return data[:offset] + rng.choice([b"\xff\xff", b"\x7f\xff", b"\0\0"]) + data[offset + 2 :]
    start, stop = rng.choice([match.span() for match in re.finditer(rb"[\d.]+", data)] or [(0, 0)])
    return data[:start] + rng.choice(FUZZ_VALUES) + data[stop:]


def fuzz_parsers(directory, iteration_count):
    for path in write_all_formats(directory):
        rng, data, rejected_count = random.Random(0), path.read_bytes(), 0
        assert is_annotation(path) and read_sample(path).bscans[0].any()
        for iteration in range(iteration_count):
            mutated_path = write_file(path.with_name(f"{iteration}-{path.name}"), mutate_bytes(data, rng))
            is_annotation(mutated_path)
            try:
                annotation = read_sample(mutated_path)
            except OctsegError as error:
                assert mutated_path.name in str(error) and "Secret" not in str(error)
                rejected_count += 1
            else:
                for labels in annotation.bscans.values():
                    assert (labels.shape, labels.dtype) == (SHAPE[1:], np.uint8)
                    assert ((labels <= len(annotation.names)) | (labels == UNLABELED)).all()
            mutated_path.unlink()
        assert rejected_count


def test_fuzzed_files_are_parsed_or_rejected_with_file_name(tmp_path):
    fuzz_parsers(tmp_path, 120)


def test_truncated_files_are_rejected(tmp_path):
    for path in write_all_formats(tmp_path):
        if path.suffix != ".csv":  # a truncated table is valid, and has fewer depths
            write_file(path, path.read_bytes()[:-5])
            assert is_annotation(path), path
            with pytest.raises(OctsegError, match=path.name):
                read_sample(path)


@pytest.mark.parametrize("make_file", [make_labelme, make_coco])
def test_json_formats_reject_mismatched_scan_shape(tmp_path, make_file):
    with pytest.raises(OctsegError, match="for a scan of 30x20 pixels, but its scan has 20x30"):
        read_sample(make_file(tmp_path / "a.json", size=(30, 20)))
    with pytest.raises(OctsegError, match="labels one image"):
        read_sample(make_file(tmp_path / "a.json"), (2, 20, 30))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("manifest.csv", "image,mask,x,slice\na.png,b.png,1,2"),
        ("Results.csv", " ,Area,X,Y\n1,20,3,4"),
        ("classes.txt", "IRF\nSRF"),
        ("classes.txt", ""),
        ("README.txt", "12 eyes were scanned twice each"),
        ("mask.txt", "0 0 0 0 0 0 0"),
        ("dataset.json", '{"labels": {"background": 0}, "images": ["a.png"], "shapes": [[1, 2]]}'),
        ("export.xml", "<HEDX></HEDX>"),
        ("broken.xml.gz", "not gzip"),
        ("labels.nrrd", "NRRD0004\ntype: uint8\n\n"),
        ("empty.zip", b"PK\x05\x06" + bytes(18)),
        ("mask.png", ""),
    ],
)
def test_is_annotation_is_false_for_other_files(tmp_path, name, content):
    assert not is_annotation(write_file(tmp_path / name, content))


def make_zip_bomb(directory):
    with zipfile.ZipFile(directory / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.roi", bytes(2**24 + 1))
    return directory / "a.zip"


def make_gzip_bomb():
    """Return gzip data that decompresses to 1 GiB."""
    return gzip.compress(bytes(2**20)) * 2**10


def make_nrrd_bomb(directory):
    path = make_slicer(directory / "a.seg.nrrd", np.ones(SHAPE[::-1], "u1"), [("a", 0, 1)])
    return write_file(path, path.read_bytes() + make_gzip_bomb())


@pytest.mark.parametrize(
    "make_file",
    [
        make_zip_bomb,
        make_nrrd_bomb,
        lambda directory: write_file(directory / "a.xml.gz", make_gzip_bomb()),
        lambda directory: write_file(directory / "a.xml", '<!DOCTYPE a [<!ENTITY a "a">]><surfaces>&a;</surfaces>'),
        lambda directory: make_iowa(directory / "a.xml", [[[1]], [[2]]], declared_size=(4000, 20_000)),
        lambda directory: write_file(directory / "a.json", "[" + "[]," * 2_000_000 + "[]]"),
        lambda directory: write_file(directory / "a.json", "[" * 100_000),
        lambda directory: write_file(directory / "a.csv", "x,a,b" + "\n" * 10_000_000),
        lambda directory: write_file(directory / "a.csv", "x,a,b\n" + "10," * 6_000_000),
        lambda directory: make_labelme(
            directory / "a.json", ("a", "polygon", [[0, 0], [9, 999]] * 3000), size=(1000, 30)
        ),
    ],
)
def test_oversized_files_are_rejected_within_time_and_memory_limits(tmp_path, make_file):
    path = make_file(tmp_path)
    tracemalloc.start()
    start_time = time.process_time()
    try:
        with pytest.raises(OctsegError, match=path.name):
            read_sample(path, (1, 1000, 30))
        assert time.process_time() - start_time < 2
        assert tracemalloc.get_traced_memory()[1] < 500e6
    finally:
        tracemalloc.stop()
