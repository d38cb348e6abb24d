"""Synthetic macular B-scans with exact labels: layers, a fovea, fluid, drusen, vessel shadows and speckle."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tomli_w
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from octseg.core.data.scans.pixels import Uint8Array
from octseg.core.runtime.storage import write_csv, write_text

CLASSES = ("background", "inner retina", "outer retina", "RPE", "choroid", "fluid", "drusen")
BACKGROUND, INNER_RETINA, OUTER_RETINA, RPE, CHOROID, FLUID, DRUSEN = range(len(CLASSES))
type FloatArray = NDArray[np.float64]


@dataclass(frozen=True)
class TissueBand:
    label: int
    thickness: float
    """A fraction of the scan height."""
    brightness: float
    foveal_scale: float = 1.0
    """The factor applied to `thickness` in the foveal pit."""


RETINAL_BANDS = (  # from Bruch's membrane up to the vitreous
    TissueBand(RPE, 0.040, 0.88),
    TissueBand(OUTER_RETINA, 0.016, 0.42),  # outer segments
    TissueBand(OUTER_RETINA, 0.014, 0.78),  # ellipsoid zone
    TissueBand(OUTER_RETINA, 0.085, 0.24, 1.35),  # outer nuclear layer
    TissueBand(INNER_RETINA, 0.030, 0.52, 0.3),  # outer plexiform layer
    TissueBand(INNER_RETINA, 0.038, 0.31, 0.1),  # inner nuclear layer
    TissueBand(INNER_RETINA, 0.042, 0.55, 0.1),  # inner plexiform layer
    TissueBand(INNER_RETINA, 0.038, 0.41, 0.05),  # ganglion cells
    TissueBand(INNER_RETINA, 0.028, 0.82, 0.15),  # nerve fibers
)


@dataclass(frozen=True)
class Phantom:
    pixels: Uint8Array
    labels: Uint8Array


def generate_phantom(rng: np.random.Generator, size: tuple[int, int] = (192, 288)) -> Phantom:
    height, width = size
    depth, x = (np.arange(height)[:, None] + 0.5) / height, (np.arange(width) + 0.5) / width
    labels, reflectivity = np.zeros(size, np.uint8), np.full(size, 0.06)

    def fill_region(region: NDArray[np.bool_], label: int, brightness: float | FloatArray) -> None:
        labels[region] = label
        reflectivity[region] = np.broadcast_to(brightness, size)[region]

    def sample_texture(sigma_y: float, sigma_x: float) -> FloatArray:
        field = ndimage.gaussian_filter(rng.normal(size=size), (sigma_y * height, sigma_x * width))
        return field / field.std()

    def sample_sinusoid() -> FloatArray:
        return np.sin(2 * np.pi * (rng.uniform(0.6, 1.8) * x + rng.random()))

    fovea = rng.uniform(0.4, 0.6)
    pit = np.exp(-(((x - fovea) / rng.uniform(0.07, 0.12)) ** 2)) * rng.uniform(0.6, 1)
    bruch = rng.uniform(0.62, 0.72) + rng.uniform(-0.12, 0.12) * (x - 0.5) - rng.uniform(0, 0.3) * (x - 0.5) ** 2
    sclera = bruch + rng.uniform(0.1, 0.16) * (1 + 0.12 * sample_sinusoid())
    fill_region(depth >= sclera, BACKGROUND, 0.06 + 0.16 * np.exp(-np.abs(depth - sclera) / 0.08))
    vessels = np.tanh(sample_texture(0.01, 0.012)) * np.clip((depth - bruch) / 0.04, 0, 1)
    fill_region((depth >= bruch) & (depth < sclera), CHOROID, 0.5 - 0.9 * (depth - bruch) + 0.11 * vessels)

    drusen = _sample_domes(rng, x, int(rng.choice([0, 2, 3])), (0.1, 0.9), (0.035, 0.075), (0.05, 0.09))
    detachment = _sample_domes(rng, x, int(rng.random() < 0.4), (0.35, 0.65), (0.1, 0.2), (0.06, 0.11))
    cysts = [(fovea + rng.normal(0, 0.14), rng.uniform(0.025, 0.05)) for _ in range(rng.choice([0, 2, 4]))]
    cyst_profiles = [radius * np.exp(-(((x - center) / (3 * radius)) ** 2)) for center, radius in cysts]
    edema = np.max([np.zeros(width), *cyst_profiles], axis=0)

    top = bruch - drusen
    fill_region((depth >= top) & (depth < bruch), DRUSEN, 0.47 + 0.03 * sample_texture(0.01, 0.01))
    scale, cyst_depth = rng.uniform(0.9, 1.15), top
    for index, band in enumerate(RETINAL_BANDS):
        thickness = scale * band.thickness * (1 + (band.foveal_scale - 1) * pit) * (1 + 0.08 * sample_sinusoid())
        if index == 1:  # fluid separates the photoreceptors from the RPE
            elevation = np.maximum(detachment - drusen, 0)
            fill_region((depth >= top - elevation) & (depth < top), FLUID, 0.08)
            top = top - elevation
        elif index == 3:  # drusen compress the outer nuclear layer
            thickness = np.maximum(thickness - 0.6 * ndimage.gaussian_filter1d(drusen, 0.015 * width), 0.02)
        elif index == 5:  # cysts thicken the inner nuclear layer
            thickness = thickness + 2 * edema
            cyst_depth = top - thickness / 2
        fill_region((depth >= top - thickness) & (depth < top), band.label, band.brightness * rng.uniform(0.92, 1.08))
        top = top - thickness
    for center, radius in cysts:
        ellipse = ((x - center) / (0.8 * radius)) ** 2 + ((depth - cyst_depth) / (1.15 * radius)) ** 2 < 1
        fill_region(ellipse & (labels > 0), FLUID, 0.08)

    for center in rng.uniform(0, 1, rng.integers(1, 5)):  # a vessel attenuates the signal below it
        attenuation = rng.uniform(0.25, 0.55) * np.exp(-(((x - center) / rng.uniform(0.005, 0.012)) ** 2))
        reflectivity *= 1 - attenuation * (depth > top + 0.04)
    signal = ndimage.gaussian_filter(reflectivity, 0.9) * rng.uniform(0.8, 1.05) * (1 + 0.08 * sample_sinusoid())
    gamma_shape = rng.uniform(12, 30)
    speckle = ndimage.gaussian_filter(rng.gamma(gamma_shape, 1 / gamma_shape, size), (0.3, 0.6))
    pixels = signal * speckle + rng.normal(0, 0.025, size)
    return Phantom(np.rint(255 * pixels.clip(0, 1)).astype(np.uint8), labels)


def _sample_domes(
    rng: np.random.Generator,
    x: FloatArray,
    count: int,
    center_range: tuple[float, float],
    radius_range: tuple[float, float],
    height_range: tuple[float, float],
) -> FloatArray:
    """Return the maximum height of `count` random parabolic domes at each A-scan position in `x`."""
    domes = [
        rng.uniform(*height_range) * (1 - ((x - rng.uniform(*center_range)) / rng.uniform(*radius_range)) ** 2)
        for _ in range(count)
    ]
    return np.max([np.zeros_like(x), *domes], axis=0)


def write_phantoms(
    directory: Path,
    labeled: int = 24,
    unlabeled: int = 96,
    val: int = 8,
    test: int = 32,
    size: tuple[int, int] = (192, 288),
) -> Path:
    """Write a deterministic dataset of phantoms to `directory`, and return the path of its manifest."""
    assignments = (
        [("train", True)] * labeled + [("train", False)] * unlabeled + [("val", True)] * val + [("test", True)] * test
    )
    for name in ("images", "masks"):
        (directory / name).mkdir(parents=True, exist_ok=True)
    rows = []
    for index, (split, has_label) in enumerate(assignments):
        phantom = generate_phantom(np.random.default_rng(index), size)
        image, mask = f"images/{index:03}.png", f"masks/{index:03}.png" if has_label else ""
        Image.fromarray(phantom.pixels).save(directory / image, compress_level=1)
        if has_label:
            Image.fromarray(phantom.labels).save(directory / mask)
        rows.append({"image": image, "mask": mask, "patient": f"phantom{index}", "split": split})
    classes = {name: value for value, name in enumerate(CLASSES)}
    write_text(directory / "dataset.toml", tomli_w.dumps({"classes": classes}))
    write_csv(directory / "phantoms.csv", rows)
    return directory / "phantoms.csv"
