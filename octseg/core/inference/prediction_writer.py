"""Collect the predictions for one scan, and write its output files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from octseg.core.data.index.pairing import BOUNDARIES_DIRECTORY, SOURCES_DIRECTORY, UNCERTAINTY_DIRECTORY
from octseg.core.data.labels.boundaries import get_boundary_names
from octseg.core.data.labels.formats.boundary_csv import write_boundaries
from octseg.core.data.labels.label_schema import LabelSchema
from octseg.core.data.scans.images import build_png_metadata
from octseg.core.data.scans.nifti import write_volume
from octseg.core.data.scans.pixels import Uint8Array, to_uint8
from octseg.core.data.scans.scan import Scan
from octseg.core.inference.model import ModelCard, Prediction
from octseg.core.inference.prediction_jobs import MASK_SUBDIRECTORY, NIFTI_SUFFIX
from octseg.core.runtime.storage import write_atomically


@dataclass(eq=False)
class PredictionWriter:
    """Accumulates the predictions for the B-scans of `scan`, and writes them to `paths`."""

    scan: Scan
    paths: dict[str, Path]
    """The result of `OutputLayout.get_paths`."""
    labels: list[Uint8Array] = field(default_factory=list)
    uncertainties: list[Uint8Array] = field(default_factory=list)
    boundaries: list[NDArray[np.float32]] = field(default_factory=list)

    def add_prediction(self, prediction: Prediction) -> None:
        self.labels.append(prediction.labels)
        if prediction.uncertainty is not None:
            self.uncertainties.append(quantize_uncertainty(prediction.uncertainty))
        if prediction.boundaries is not None:
            self.boundaries.append(prediction.boundaries.reshape(-1, prediction.labels.shape[1]))

    def write_files(self, card: ModelCard) -> None:
        """Write every output. The mask is last, so its existence implies that the other files are complete."""
        if card.layers:
            names = get_boundary_names([card.classes.names[class_index] for class_index in card.layers.layers])
            write_boundaries(
                self.paths[BOUNDARIES_DIRECTORY], dict(zip(names, np.stack(self.boundaries, 1), strict=True))
            )
        if UNCERTAINTY_DIRECTORY in self.paths:
            self._write_grayscale(self.paths[UNCERTAINTY_DIRECTORY], self.uncertainties)
        if SOURCES_DIRECTORY in self.paths:
            self._write_grayscale(self.paths[SOURCES_DIRECTORY], [to_uint8(bscan) for bscan in self.scan.pixels])
        self._write_mask(self.paths[MASK_SUBDIRECTORY], card)

    def _write_grayscale(self, path: Path, bscans: list[Uint8Array]) -> None:
        if path.name.endswith(NIFTI_SUFFIX):
            write_volume(path, np.stack(bscans), self.scan)
        else:
            self._write_png(path, Image.fromarray(bscans[0]))

    def _write_mask(self, path: Path, card: ModelCard) -> None:
        """Write the mask, with its label schema in the file's metadata under the key `legend`."""
        label_schema = LabelSchema(classes=card.classes, layers=card.layers.layers if card.layers else ()).model_dump()
        if path.name.endswith(NIFTI_SUFFIX):
            values = card.classes.volume_values
            smallest_dtype = np.result_type(*map(np.min_scalar_type, values))
            write_volume(path, np.array(values, smallest_dtype)[np.stack(self.labels)], self.scan, legend=label_schema)
        else:
            self._write_png(path, card.classes.render_mask(self.labels[0]), legend=label_schema)

    def _write_png(self, path: Path, image: Image.Image, **extra_metadata: Any) -> None:
        metadata = build_png_metadata(self.scan.acquisition, size=image.size, **extra_metadata)
        with write_atomically(path, durable=False) as partial_path:
            image.save(partial_path, "PNG", compress_level=1, pnginfo=metadata)


def quantize_uncertainty(uncertainty: NDArray[np.float32]) -> Uint8Array:
    """Scale `uncertainty` from [0, 1] to the stored range: 0 (certain) to 255 (the estimator's upper bound)."""
    return np.rint(255 * uncertainty).astype(np.uint8)
