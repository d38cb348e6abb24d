"""Time `measure` on a predicted 128x1024x512 volume, from the .nii.gz to the finished files."""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.timing import time_command, time_python
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.labels.label_schema import LabelSchema
from octseg.core.data.scans.nifti import write_volume
from octseg.core.data.scans.pixels import Uint8Array
from octseg.core.data.scans.scan import Acquisition, Scan

SHAPE = 128, 1024, 512
ACQUISITION = Acquisition((0.047, 0.00195, 0.0117), eye="OD", pattern="volume", direction="superior-first")
CALL = "import sys, octseg; octseg.measure(sys.argv[1], sys.argv[2])"


def generate_layers(rng: np.random.Generator) -> Uint8Array:
    """Return labels of nine noisy layers with a foveal pit."""
    count, height, width = SHAPE
    b, a = np.ogrid[-3 : 3 : count * 1j, -3 : 3 : width * 1j]
    thickness = (18 - 6 * np.exp(-4 * (b**2 + a**2)) + rng.normal(0, 1, (9, count, width))).round().astype(int)
    rest = height // 2 - thickness.sum(0, keepdims=True)
    lengths = np.concatenate([rest, thickness, np.full_like(rest, height // 2)]).transpose(1, 2, 0)
    values = np.broadcast_to(np.array([*range(10), 0], np.uint8), lengths.shape)
    return np.repeat(values.ravel(), lengths.ravel()).reshape(count, width, height).transpose(0, 2, 1)


def generate_lesions(rng: np.random.Generator) -> Uint8Array:
    """Return labels of 300 randomly positioned ellipsoids in three classes."""
    labels, size = np.zeros(SHAPE, np.uint8), np.array([9, 61, 41])
    ball = ((np.indices(size.tolist()).T / (size // 2) - 1) ** 2).sum(-1).T <= 1
    for index, corner in enumerate(rng.integers(0, SHAPE - size, (300, 3))):
        labels[tuple(map(slice, corner, corner + size, strict=True))][ball] = index % 3 + 1
    return labels


def write_prediction(path: Path, labels: Uint8Array, layered: bool) -> None:
    class_indices = range(int(labels.max()) + 1)
    classes = ClassMap(names=tuple(f"class {n}" for n in class_indices), values=tuple((n,) for n in class_indices))
    label_schema = LabelSchema(classes=classes, layers=tuple(class_indices[1:]) if layered else ())
    write_volume(path, labels, Scan(labels, ACQUISITION), legend=label_schema.model_dump())


def main() -> None:
    for title, generate_labels in (("3 lesion classes", generate_lesions), ("9 layers", generate_layers)):
        with tempfile.TemporaryDirectory() as directory:
            mask = Path(directory, "mask.nii.gz")
            write_prediction(
                mask, generate_labels(np.random.default_rng(0)), layered=generate_labels is generate_layers
            )
            timings = {
                "Python": time_python("-c", CALL, mask, Path(directory, "python")),
                "command": time_command("measure", mask, "--out", Path(directory, "command")),
            }
            for interface, (wall, cpu) in timings.items():
                print(f"{title:18}{interface:9}{wall:5.2f} s wall {cpu:5.2f} s CPU")


if __name__ == "__main__":
    main()
