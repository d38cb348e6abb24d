"""Builders for masks of known geometry, and a helper that indexes measurement rows."""

import numpy as np
import pytest
from PIL import Image

import octseg
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.labels.label_schema import LabelSchema
from octseg.core.data.scans.nifti import write_volume
from octseg.core.data.scans.scan import Acquisition, Scan

SPACING = (0.1, 0.004, 0.05)


def write_prediction(path, labels, class_names, layers=(), spacing=SPACING, **acquisition_fields):
    classes = ClassMap(
        names=("background", *class_names), values=tuple((index,) for index in range(len(class_names) + 1))
    )
    scan = Scan(labels, Acquisition(spacing, **acquisition_fields))
    write_volume(path, labels.astype(np.uint8), scan, legend=LabelSchema(classes=classes, layers=layers).model_dump())
    return path


def write_mask_image(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(values, np.uint8)).save(path)
    return path


def make_layered_volume(*thicknesses, height=128):
    """Return layers 1, 2, ... below four background rows. `thicknesses` are (B-scan, A-scan) maps in pixels."""
    boundaries = 4 + np.cumsum(np.broadcast_arrays(0, *thicknesses), axis=0)
    boundaries_above = (np.arange(height)[:, None] + 0.5 > boundaries[:, :, None]).sum(0)
    return np.where(boundaries_above > len(thicknesses), 0, boundaries_above).astype(np.uint8)


def make_fundus_coordinates(bscan_count=65, width=129):
    """Return `y` and `x` in mm from the center. They increase toward the last B-scan and the last A-scan."""
    y, x = np.indices((bscan_count, width))
    return (y - (bscan_count - 1) / 2) * SPACING[0], (x - (width - 1) / 2) * SPACING[2]


def measure_rows(masks, output_directory, **options):
    """Run `octseg.measure`, assert that no input failed, and return the rows by (region, class name, measure)."""
    result = octseg.measure(masks, output_directory, overwrite=True, **options)
    assert not result.failures
    return {(row.region, row.class_name, row.measure): row for row in result.rows}


@pytest.fixture(autouse=True)
def stubbed_draw_maps(monkeypatch):
    """Replace `draw_maps`, which dominates the run time, with a no-op."""
    monkeypatch.setattr("octseg.core.measurement.maps.draw_maps", lambda *arguments: None)
