"""Layer order enforcement and boundary localization."""

import shutil
from itertools import groupby, product

import numpy as np
import pytest
import torch
from PIL import Image

import octseg
from octseg.core.data.dataset import load_dataset
from octseg.core.data.labels.layer_order import LayerOrder
from octseg.core.inference.layers import decode_ordered_labels, locate_boundaries
from octseg.testing.runs import train_tiny_model
from tests.helpers import make_banded_mask, save_image, write_data_directory

LAYERS_SETTING = 'layers = ["inner retina", "outer retina", "RPE", "choroid"]\n'


def is_ordered(column, layers, gaps):
    sequence = [label for label, _ in groupby(x for x in column if x in layers or (x == 0 and not gaps))]
    sequence = sequence[sequence[:1] == [0] : len(sequence) - (sequence[-1:] == [0])]
    return 0 not in sequence and sequence == sorted(sequence, key=layers.index)


@pytest.mark.parametrize("gaps", [True, False])
def test_decoded_labels_match_exhaustive_search(gaps):
    logits, layers = 2 * torch.randn(2, 5, 5, 30, dtype=torch.float64), (3, 1, 4)
    labels = decode_ordered_labels(logits, LayerOrder(layers=layers, gaps=gaps))
    valid_columns = np.array([column for column in product(range(5), repeat=5) if is_ordered(column, layers, gaps)])
    scores = (logits - logits.amax(1, keepdim=True)).exp().numpy()
    for scan_index, column in np.ndindex(2, 30):
        expected = valid_columns[scores[scan_index, :, :, column][valid_columns, np.arange(5)].sum(1).argmax()]
        assert labels[scan_index, :, column].tolist() == expected.tolist()


def test_boundaries_are_at_logit_crossings():
    depth, top = torch.arange(30.0)[:, None] + 0.5, torch.linspace(5.1, 9.8, 17)
    middle, bottom = top + 4.3, top + 11.6
    logits = torch.stack(
        [
            torch.maximum(top - depth, depth - bottom + depth - middle),
            0 * (depth - top),
            depth - middle,
            depth - top - 99,
        ]
    )[None]
    order = LayerOrder(layers=(1, 3, 2))
    boundaries = locate_boundaries(logits, decode_ordered_labels(logits, order), order)[0]
    torch.testing.assert_close(
        boundaries[[0, 2]].flatten(0, 1), torch.stack([top, middle, middle, bottom]), atol=0.011, rtol=0
    )
    assert boundaries[1].isnan().all()


def test_predicted_layers_are_ordered_and_boundary_csv_round_trips(phantom_manifest, tmp_path):
    data = shutil.copytree(phantom_manifest.parent, tmp_path / "data")
    (data / "dataset.toml").write_text(LAYERS_SETTING + (data / "dataset.toml").read_text())
    run = train_tiny_model(
        data / phantom_manifest.name,
        tmp_path / "run",
        {"optimizer.lr": 0.01, "average": 0.5},
        method="supervised",
        steps=25,
    )
    scores = octseg.evaluate(run, data / phantom_manifest.name, split="val")
    assert (scores.boundaries.crossings, scores.mean_dice) == (0, run.val_dice)
    [mask_path] = octseg.predict(run, data / "images/000.png", tmp_path / "out").masks
    labels = np.asarray(Image.open(mask_path))
    assert all(is_ordered(column.tolist(), (1, 2, 3, 4), gaps=False) for column in labels.T)
    (data / "m.csv").write_text("image,mask\nimages/000.png,../out/boundaries/000.csv")
    is_layer = np.isin(labels, (1, 2, 3, 4))
    assert is_layer.any()
    np.testing.assert_array_equal(
        load_dataset(data / "m.csv", lambda _: labels.shape).labels[0][is_layer], labels[is_layer]
    )


def test_boundary_error_equals_applied_shift(tmp_path):
    ground_truth = make_banded_mask([0, 1, 2, 0])
    predicted = np.roll(ground_truth, 3, 0)
    ground_truth[:, :8], predicted[:, 40:] = 9, 0
    predicted[38, 20] = 1
    write_data_directory(tmp_path, [ground_truth])
    save_image(tmp_path / "out/0.png", predicted)
    (tmp_path / "dataset.toml").write_text('layers = ["class 1", "class 2"]\nignore = 9\nspacing = [0, 0.004, 0.01]')
    scores = octseg.evaluate(data=tmp_path, predictions=tmp_path / "out").boundaries
    assert [(score.name, score.pixels, score.um, score.missed) for score in scores.each[::3]] == [
        (name, 3, pytest.approx(12), pytest.approx(8 / 40)) for name in ("class 1 top", "class 2 bottom")
    ]
    assert (scores.crossings, scores.mean.pixels) == (1, pytest.approx(3 + 16 / 128))


def test_check_proposes_layer_order_and_rejects_invalid_orders(tmp_path):
    mask = make_banded_mask([0, 3, 1, 2, 0])
    mask[:, :10], mask[17:20, 20:] = 4, 5  # a disc through all layers, and a wide cyst inside one
    write_data_directory(tmp_path, [mask])
    [note] = [note for note in octseg.check(tmp_path).notes if "layers =" in note]
    assert note.endswith('layers = ["class 3", "class 1", "class 2"]')
    (tmp_path / "dataset.toml").write_text('layers = ["class 1", "class 2", "class 3"]')
    assert "contradict" in octseg.check(tmp_path).problems[0]
    (tmp_path / "dataset.toml").write_text('layers = ["class 3", "RNFL"]')
    assert "RNFL" in octseg.check(tmp_path).problems[0]


def test_gaps_are_allowed_if_masks_have_background_between_layers(tmp_path):
    for values, gaps in (([0, 1, 2, 0], False), ([0, 1, 0, 2], True)):
        (write_data_directory(tmp_path, [make_banded_mask(values)]) / "dataset.toml").write_text(
            'layers = ["class 1", "class 2"]'
        )
        assert load_dataset(tmp_path, lambda _: (32, 32)).layers == LayerOrder(layers=(1, 2), gaps=gaps)
