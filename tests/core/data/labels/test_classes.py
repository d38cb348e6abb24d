"""Class discovery and class mapping for the mask encodings that image editors produce."""

import re

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from octseg import IGNORE, OctsegError
from octseg.core.data.description import DatasetDescription, read_description
from octseg.core.data.entries import Entry
from octseg.core.data.labels.class_discovery import find_classes
from octseg.core.data.labels.files import DataFiles
from octseg.core.data.labels.masks import read_mask
from octseg.core.data.labels.statistics import collect_mask_statistics
from octseg.core.data.problems import Problems
from octseg.core.data.scans.readers import ReaderRegistry
from tests.helpers import make_banded_mask, save_image

RED, GREEN, BLACK, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 0), (255, 255, 255)


def discover_classes(directory, toml=""):
    """Write `toml` as dataset.toml, and return the classes of the masks a.*, b.* and c.* in `directory`."""
    (directory / "dataset.toml").write_text(toml)
    description = read_description(directory)
    entries, problems = [Entry("", directory, path) for path in sorted(directory.glob("[a-c].*"))], Problems()
    masks = collect_mask_statistics(
        entries, DataFiles(description, ReaderRegistry()), description.declared_codes, problems
    )
    problems.raise_if_any()
    return find_classes(masks, description)


def read_labels(classes, path):
    return classes.to_class_indices(read_mask(path, classes.index_by_code), path)


def make_palette_mask(indices, colors):
    image = Image.fromarray(make_banded_mask(indices))
    image.putpalette([channel for color in colors for channel in color])
    return image


def make_ellipse_mask(seed):
    rng, image = np.random.default_rng(seed), Image.new("L", (160, 120))
    for x, y, width, height in rng.integers((0, 0, 8, 6), (120, 90, 50, 40), (3, 4)).tolist():
        ImageDraw.Draw(image).ellipse((x, y, x + width, y + height), 255)
    return image


@pytest.mark.parametrize(
    ("mask", "class_count"),
    [
        (make_banded_mask([0, 255]), 2),
        (make_banded_mask([0, 1, 2, 3]), 4),
        (make_banded_mask([0, 26, 51, 77, 102, 128, 153, 179, 204, 230, 255]), 11),
        (make_banded_mask([0, 10, 20, 30, 255]), 5),
        (make_banded_mask([0, 3, 6]).astype(np.uint16) * 1000, 3),
        (make_banded_mask([BLACK, GREEN, RED]), 3),
        (make_palette_mask([0, 1, 2], [BLACK, RED, GREEN]), 3),
    ],
)
def test_mask_values_become_classes_and_round_trip(tmp_path, mask, class_count):
    path = save_image(tmp_path / "a.png", mask)
    classes = discover_classes(tmp_path)
    np.testing.assert_array_equal(read_labels(classes, path), make_banded_mask(range(class_count)))
    rendered, original = classes.render_mask(read_labels(classes, path)), Image.open(path)
    np.testing.assert_array_equal(rendered, original)
    np.testing.assert_array_equal(rendered.convert("RGB"), original.convert("RGB"))


def test_image_modes_yield_identical_class_indices(tmp_path):
    gray = Image.fromarray(make_banded_mask([0, 255]))
    save_image(tmp_path / "a.png", gray)
    classes = discover_classes(tmp_path)
    paths = [save_image(tmp_path / f"{mode}.png", gray.convert(mode)) for mode in ("1", "P", "RGB", "RGBA", "LA")]
    paths += [
        save_image(tmp_path / "x.bmp", gray),
        save_image(tmp_path / "f.tif", gray.convert("F"), compression="tiff_lzw"),
        save_image(tmp_path / "transparent_color.png", make_banded_mask([(9, 99, 9, 0), (*WHITE, 255)])),
        save_image(tmp_path / "black_on_transparent.png", make_banded_mask([(*BLACK, 0), (*BLACK, 255)])),
    ]
    tifffile.imwrite(tmp_path / "int64.tif", np.asarray(gray, np.int64))
    for path in [*paths, tmp_path / "int64.tif"]:
        np.testing.assert_array_equal(read_labels(classes, path), make_banded_mask([0, 1]), path.name)


def test_permuted_palettes_are_matched_by_color(tmp_path):
    first_path = save_image(tmp_path / "a.png", make_palette_mask([0, 1, 2], [BLACK, RED, GREEN]))
    second_path = save_image(tmp_path / "b.png", make_palette_mask([2, 1, 0], [GREEN, RED, BLACK]))
    classes = discover_classes(tmp_path)
    np.testing.assert_array_equal(read_labels(classes, first_path), read_labels(classes, second_path))


@pytest.mark.parametrize("toml", ["[classes]\nbg = 0\nb = 2\na = 1", '[classes]\nbg = 0\nb = "#00FF00"\na = "#ff0000"'])
def test_palette_classes_are_declared_by_index_or_color(tmp_path, toml):
    path = save_image(tmp_path / "a.png", make_palette_mask([0, 1, 2], [BLACK, RED, GREEN]))
    np.testing.assert_array_equal(read_labels(discover_classes(tmp_path, toml), path), make_banded_mask([0, 2, 1]))


def test_background_is_most_frequent_color_without_black(tmp_path):
    save_image(tmp_path / "a.png", make_banded_mask([RED, (255, 255, 0), (255, 255, 0)]))
    assert discover_classes(tmp_path).values[0] == ("#ffff00",)


@pytest.mark.parametrize(
    ("mask_values", "interpretations"),
    [
        ([[0, 1, 2, 255]], [[0, 1, 2, IGNORE], [0, 1, 2, 3]]),
        ([[0, 1], [0, 255]], [[0, IGNORE], [0, 2], [0, 1]]),
        ([[255, 255, 0, 255]], [[0, 0, 1, 0], [1, 1, 0, 1]]),
    ],
)
def test_ambiguity_error_lists_valid_setting_per_interpretation(tmp_path, mask_values, interpretations):
    paths = [
        save_image(tmp_path / f"{name}.png", make_banded_mask(values))
        for name, values in zip("ab", mask_values, strict=False)
    ]
    with pytest.raises(OctsegError, match="ambiguous") as error:
        discover_classes(tmp_path)
    for setting, expected in zip(re.findall(r"\n  (.*)", str(error.value)), interpretations, strict=True):
        labels = read_labels(discover_classes(tmp_path, setting), paths[-1])
        np.testing.assert_array_equal(labels, make_banded_mask(expected))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("degradation", ["jpeg30", "jpeg75", "jpeg95", "blur", "resize", "red blur", "red jpeg"])
def test_degraded_binary_mask_is_thresholded_to_two_classes(tmp_path, caplog, degradation, seed):
    original = mask = make_ellipse_mask(seed)
    if "blur" in degradation:
        mask = mask.filter(ImageFilter.GaussianBlur(1))
    if degradation == "resize":
        mask = mask.resize((320, 240), Image.Resampling.BICUBIC).resize(original.size, Image.Resampling.LANCZOS)
    if "red" in degradation:
        mask = Image.merge("RGB", [mask, *[Image.new("L", mask.size)] * 2])
    quality = int(degradation[4:]) if degradation.startswith("jpeg") else 90
    path = save_image(tmp_path / ("a.jpg" if "jpeg" in degradation else "a.png"), mask, quality=quality)
    classes = discover_classes(tmp_path)
    assert classes.values == ((0,), ("#ff0000" if "red" in degradation else 255,))
    assert (read_labels(classes, path) != (np.asarray(original) > 0)).mean() < 0.01
    assert "thresholded to two values" in caplog.text


@pytest.mark.parametrize("values", [[0, 1, 2, 3], [0, 128, 255], [0, 30, 255], [BLACK, RED, GREEN]])
def test_multiclass_jpeg_is_rejected_with_file_name(tmp_path, values):
    save_image(tmp_path / "a.jpg", make_banded_mask(values, (100, 80)))
    with pytest.raises(OctsegError, match=r"a\.jpg"):
        discover_classes(tmp_path)


@pytest.mark.parametrize("radius", [0.5, 1, 3])
def test_smoothed_multiclass_mask_is_rejected(tmp_path, radius):
    mask = np.maximum(np.asarray(make_ellipse_mask(0)) // 2, make_ellipse_mask(1))
    save_image(tmp_path / "a.png", Image.fromarray(mask).filter(ImageFilter.GaussianBlur(radius)))
    with pytest.raises(OctsegError, match=r"a\.png"):
        discover_classes(tmp_path)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("[classes]\nbg = 0\nfluid = 1", r"a\.png contains 2"),
        ("[classes]\nbg = 0\nfluid = 0", "used twice"),
        ('[classes]\nbg = 0\nfluid = "red"', "classes.fluid"),
        ("spacing = [1, 1, 1]", "implausible"),
        ("spacing = [120, 3.9, 11.7]", "implausible"),
        ('layers = ["RNFL"]\n[classes]\nbg = 0\nGCL = 1', "RNFL"),
        ("ignored = 9", "Unknown setting 'ignored'"),
        ("ignore = ", "as TOML"),
    ],
)
def test_invalid_description_is_rejected_with_cause(tmp_path, toml, message):
    path = save_image(tmp_path / "a.png", make_banded_mask([0, 1, 2]))
    with pytest.raises(OctsegError, match=message):
        read_labels(discover_classes(tmp_path, toml), path)


def test_mixed_gray_and_color_masks_require_declared_classes(tmp_path):
    paths = (
        save_image(tmp_path / "a.png", make_palette_mask([0, 1, 2], [BLACK, RED, GREEN])),
        save_image(tmp_path / "b.png", make_banded_mask([0, 1, 2])),
    )
    with pytest.raises(OctsegError, match=r"gray \(.*b.png\) and others colored \(.*a.png\)"):
        discover_classes(tmp_path)
    classes = discover_classes(tmp_path, "classes = {bg = 0, one = 1, two = 2}")
    np.testing.assert_array_equal(*(read_labels(classes, path) for path in paths))


@pytest.mark.parametrize("rgba", [(*BLACK, 255), (*GREEN, 60)])
def test_black_or_low_opacity_class_on_transparent_background_is_rejected(tmp_path, rgba):
    save_image(tmp_path / "a.png", make_banded_mask([(*BLACK, 0), (*RED, 255), rgba]))
    with pytest.raises(OctsegError, match=r"a\.png has black or low-opacity regions"):
        discover_classes(tmp_path)


def test_adapt_to_dataset_matches_classes_by_name(tmp_path):
    path = save_image(tmp_path / "a.png", make_banded_mask([0, 1, 2]))
    model_classes = discover_classes(tmp_path, "classes = {background = 0, IRF = 1, SRF = 2}")
    adapted_classes = model_classes.adapt_to_dataset(DatasetDescription(classes={"bg": 0, "srf": 1, "irf": 2}))
    np.testing.assert_array_equal(read_labels(adapted_classes, path), make_banded_mask([0, 2, 1]))
    with pytest.raises(OctsegError, match="but the model has background, IRF, SRF"):
        model_classes.adapt_to_dataset(DatasetDescription(classes={"bg": 0, "cyst": 1, "drusen": 2}))
