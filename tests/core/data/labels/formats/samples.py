"""Builders of small annotation files in every format, and a helper that reads them against a blank scan."""

import base64
import gzip
import io
import json
import os
import zipfile
from pathlib import Path

import nrrd
import numpy as np
import pytest
from PIL import Image
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi

from octseg.core.data.labels.formats.dispatch import read_annotation
from octseg.core.data.scans.scan import Scan

SHAPE = (1, 20, 30)


def get_shared_sample(name):
    if "OCTSEG_TEST_DATA" not in os.environ:
        pytest.skip("OCTSEG_TEST_DATA is not set to the directory of the sample files")
    return Path(os.environ["OCTSEG_TEST_DATA"], "formats", name)


def make_blank_scan(shape=SHAPE, **fields):
    return Scan(np.broadcast_to(np.uint8(0), shape), **fields)


def read_sample(path, shape=SHAPE, layers=(), image_path="scan.png", grid=None):
    return read_annotation(path, Path(image_path), make_blank_scan(shape, grid=grid), layers)


def make_painted_mask(*boxes, shape=SHAPE):
    """Return the labels of one B-scan from (value, left, top, right, bottom) `boxes`. Later boxes overwrite."""
    labels = np.zeros(shape[1:], np.uint8)
    for value, left, top, right, bottom in boxes:
        labels[top:bottom, left:right] = value
    return labels


def get_corners(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom]]


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def make_labelme(path, *shapes, size=SHAPE[1:]):
    items = [dict(zip(("label", "shape_type", "points", "mask"), shape, strict=False)) for shape in shapes]
    document = {"shapes": items, "imagePath": "scan.png", "imageHeight": size[0], "imageWidth": size[1]}
    return write_file(path, json.dumps(document))


def encode_base64_png(mask):
    Image.fromarray(np.array(mask, np.uint8)).save(file := io.BytesIO(), "PNG")
    return base64.b64encode(file.getvalue()).decode()


def make_coco(path, *annotations, file_names=("scan.png",), size=SHAPE[1:]):
    annotation_keys = "image_id", "category_id", "segmentation"
    document = {
        "images": [
            {"id": image_id, "file_name": file_name, "height": size[0], "width": size[1]}
            for image_id, file_name in enumerate(file_names)
        ],
        "categories": [{"id": 7, "name": "SRF"}, {"id": 0, "name": "unused"}, {"id": 2, "name": "IRF"}],
        "annotations": [dict(zip(annotation_keys, annotation, strict=True)) for annotation in annotations],
    }
    return write_file(path, json.dumps(document))


def make_roi(name, points, roi_type=ROI_TYPE.POLYGON, **fields):
    roi = ImagejRoi.frompoints(points, name=name)
    for key, value in {"roitype": roi_type, **fields}.items():
        setattr(roi, key, value)
    return roi


def make_roi_set(path, *rois):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for index, roi in enumerate(rois):
            archive.writestr(f"{index}.roi", roi.tobytes())
    return path


def make_slicer(path, voxels, segments, affine=None, **fields):
    """Write a .seg.nrrd file.

    `voxels` has shape ([layer,] i, j, k), `segments` are (name, layer, value), and `affine` maps indices to RAS.
    """
    lps_affine = np.diag([-1, -1, 1]) @ (np.eye(4) if affine is None else affine)[:3]
    directions = np.vstack([np.full((voxels.ndim - 3, 3), np.nan), lps_affine[:, :3].T])
    header = {"space": "left-posterior-superior", "space directions": directions, "space origin": lps_affine[:, 3]}
    for index, segment in enumerate(segments):
        keys = (f"Segment{index}_{key}" for key in ("Name", "Layer", "LabelValue"))
        header |= dict(zip(keys, map(str, segment), strict=False))
    nrrd.write(str(path), voxels, header | fields)
    return path


def make_iowa(path, depths, height=20, declared_size=None):
    """Write an Iowa surfaces file from `depths`, of shape (surface, B-scan, A-scan)."""
    z, x = declared_size or np.shape(depths)[1:]
    text = f"<surfaces><scan_characteristics><size><x>{x}</x><y>{height}</y><z>{z}</z></size></scan_characteristics>"
    for index, surface in enumerate(depths):
        bscans = "".join("<bscan>" + "".join(f"<y>{y}</y>" for y in row) + "</bscan>" for row in surface)
        text += f"<surface><name>Surface {index} (S{index})</name>{bscans}</surface>"
    text += "<undefined_region><ascan><x>1</x><z>0</z></ascan></undefined_region></surfaces>"
    return write_file(path, gzip.compress(text.encode(), mtime=0) if path.suffix == ".gz" else text)


def write_all_formats(directory):
    """Write valid files of every format for a scan of `SHAPE` into `directory`, and return their paths."""
    corners, depths = get_corners(2, 3, 9, 7), [[[4] * 30], [[9] * 30]]
    lines = [("ILM", [[0, 2], [29, 4]]), ("BM", [[0, 12], [29, 15]])]
    voxels = np.stack([make_painted_mask((1, 2, 3, 9, 7)).T, make_painted_mask((1, 4, 4, 6, 6)).T])[..., None]
    segments = [("IRF", 0, 1), ("SRF", 1, 1)]
    spline_options = ROI_OPTIONS.SPLINE_FIT | ROI_OPTIONS.SUB_PIXEL_RESOLUTION
    rows = "".join(f"0,{ascan_index},3.5,12\n" for ascan_index in range(9))
    return [
        write_file(directory / "table.csv", "bscan,ascan,ILM,BM\n" + rows),
        make_iowa(directory / "iowa.xml", depths),
        make_iowa(directory / "iowa.xml.gz", depths),
        make_labelme(
            directory / "labelme.json",
            ("IRF", "polygon", corners),
            ("IRF", "circle", [[9, 9], [9, 12]]),
            ("SRF", "mask", [[1, 1], [2, 1]], encode_base64_png([[1, 0]])),
            *((name, "line", points) for name, points in lines),
        ),
        make_coco(directory / "coco.json", (0, 2, [[2, 3, 9, 3, 9, 7]]), (0, 7, {"size": [20, 30], "counts": "T34`?"})),
        write_file(directory / "yolo.txt", "0 0.1 0.1 0.5 0.1 0.5 0.6\n1 0.6 0.6 0.9 0.6 0.9 0.9\n"),
        make_slicer(directory / "gzip.seg.nrrd", voxels, segments),
        make_slicer(directory / "raw.seg.nrrd", voxels[:, :8, :7], segments, encoding="raw"),
        write_file(directory / "one.roi", make_roi("IRF", np.array(corners, float), options=spline_options).tobytes()),
        make_roi_set(
            directory / "set.zip", make_roi("IRF", corners), *(make_roi(*line, ROI_TYPE.POLYLINE) for line in lines)
        ),
    ]
