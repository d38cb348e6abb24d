import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from playwright.sync_api import sync_playwright

import octseg
from octseg import OctsegError
from octseg.cli.main import main
from octseg.core.data.scans.readers import ReaderRegistry
from octseg.core.report import sample, scoring
from octseg.core.workflows import train as train_workflow
from octseg.testing.runs import train_tiny_model
from tests.core.report.reference import compute_reference_coverage
from tests.helpers import make_banded_mask, make_noise_image, read_bscan, save_image

INJECTION_NAME = "<img src=x onerror=alert(1)>'&\"{{7}}"
CHROMIUM_PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.attributes = "", []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def run_copy(trained_run, tmp_path):
    return shutil.copytree(trained_run.path, tmp_path / "copy")


def test_report_matches_evaluate_on_validation_split(trained_run, phantom_manifest, tmp_path):
    report = octseg.report(trained_run, out=tmp_path / "a.html")
    assert report.scores == octseg.evaluate(trained_run, phantom_manifest, split="val")
    assert report.path.read_text("utf-8") == trained_run.report.read_text("utf-8")
    text = ParsedPage(trained_run.report).text
    for expected in (
        "2 of 2 scans (validation)",
        "also used to select the weights",
        "Research use, not a medical device.",
    ):
        assert expected in text
    assert f"is {report.mean_dice_at_95:.3f}, against {trained_run.val_dice:.3f}" in text
    assert str(phantom_manifest.parent) not in text

    names = [scan.image for scan in report.scores.scans]
    predictions = octseg.load(trained_run).segment(
        ((name, read_bscan(phantom_manifest.parent / name)) for name in names), "entropy"
    )
    masks = [
        ReaderRegistry().read_scans(phantom_manifest.parent / name.replace("images", "masks"))[0].pixels[0]
        for name in names
    ]
    scan_arrays = [
        (mask, prediction.labels, prediction.uncertainty)
        for mask, (_, prediction) in zip(masks, predictions, strict=True)
    ]
    truth, predicted, entropy = (np.ravel(arrays) for arrays in zip(*scan_arrays, strict=True))
    expected_dice, _ = compute_reference_coverage(truth, predicted, entropy, 0.95)
    assert report.mean_dice_at_95 == pytest.approx(expected_dice, abs=2e-3)


def test_report_reads_only_sampled_scans(trained_run, phantom_manifest, tmp_path, monkeypatch):
    data = shutil.copytree(phantom_manifest.parent, tmp_path / "data")
    (data / "images/012.png").write_text("the second of three test scans")
    monkeypatch.setattr(sample, "MAX_EVALUATED_BSCANS", 2)
    monkeypatch.setattr(scoring, "MAX_EVALUATED_BSCANS", 1)
    report = octseg.report(trained_run, data / phantom_manifest.name, split="test", out=tmp_path / "a.html")
    assert [scan.image for scan in report.scores.scans] == ["images/011.png", "images/013.png"]
    assert "2 of 3 scans (test, from phantoms.csv)" in ParsedPage(report.path).text
    monkeypatch.setattr(sample, "FLOP_BUDGET", 1)
    assert len(octseg.report(trained_run, out=tmp_path / "a.html").scores.scans) == 1
    assert len(octseg.report(trained_run, out=tmp_path / "a.html", split="train", scans=9).scores.scans) == 4


def test_report_recovers_random_split_of_volumes(tmp_path, monkeypatch):
    for volume_index in range(10):
        for bscan_index in range(3):
            name = f"v{volume_index}/{bscan_index}.png"
            save_image(tmp_path / "data/images" / name, make_noise_image(3 * volume_index + bscan_index))
            save_image(tmp_path / "data/masks" / name, make_banded_mask([0, 1, 2, 0]))
    (tmp_path / "data/dataset.toml").write_text('volumes = true\nlayers = ["class 1", "class 2"]')
    monkeypatch.setattr(sample, "MAX_EVALUATED_BSCANS", 1)
    run = train_tiny_model(tmp_path / "data", tmp_path / "run", method="supervised")
    assert "1 of 6 scans (validation)" in ParsedPage(run.report).text
    assert "class 1 top" in ParsedPage(run.report).text
    assert octseg.report(run, out=tmp_path / "a.html").path.read_bytes() == run.report.read_bytes()
    assert octseg.report(run, scans=6).scores == octseg.evaluate(run, tmp_path / "data", split="val")


def test_report_escapes_names_and_redacts_paths(tmp_path):
    image = save_image(tmp_path / f"{INJECTION_NAME}.png", make_noise_image(0))
    save_image(tmp_path / "mask.png", make_banded_mask([0, 1]))
    quoted_path = str(image).replace('"', '""')
    (tmp_path / "m.csv").write_text(f'image,mask,patient\n"{quoted_path}",mask.png,SECRET')
    (tmp_path / "dataset.toml").write_text('[classes]\nbackground = 0\n"</title><img src=x>" = 1')
    run = train_tiny_model(tmp_path / "m.csv", tmp_path / INJECTION_NAME, method="supervised")
    page = ParsedPage(run.report)
    assert f"{INJECTION_NAME}.png" in page.text
    assert "</title><img src=x>: AP" in page.text
    assert "do not estimate performance" in page.text
    assert all(value.startswith("data:") for name, value in page.attributes if name in ("src", "href"))
    assert not [name for name, _ in page.attributes if name.startswith("on")]
    assert not re.search(f"SECRET|{re.escape(tmp_path.name)}", run.report.read_text("utf-8"))


def test_format_1_run_with_moved_data_reports_learning_curves(run_copy, phantom_manifest, caplog):
    config = re.sub(r"format = \d+", "format = 1", (run_copy / "config.toml").read_text())
    (run_copy / "config.toml").write_text(
        re.sub(r"(?m)^(mirror|balance) = .*\n", "", config).replace(".csv", "-gone.csv")
    )
    with pytest.raises(octseg.OctsegError, match="was not overwritten"):
        octseg.report(run_copy)
    (run_copy / "report.html").unlink()
    assert octseg.report(run_copy).scores is None
    assert "--data" in caplog.text
    text = ParsedPage(run_copy / "report.html").text
    assert ("has moved" in text, "Validation Dice" in text, "Gallery" in text) == (True, True, False)
    result = CliRunner().invoke(main, ["report", str(run_copy), "--data", str(phantom_manifest)])
    assert "Mean Dice on 2 of 2 scans (val)" in result.output
    assert f"Report: {run_copy / 'report.html'}" in result.output


def test_report_warns_about_collapsed_model(run_copy):
    assert not re.search("only background|masks out every pixel", ParsedPage(run_copy / "report.html").text)
    model = octseg.load(run_copy)
    with torch.no_grad():
        [*model.network.backbone.heads[0].parameters()][-1][0] = 1000
    model.save_weights(run_copy / "model.safetensors")
    (run_copy / "metrics.csv").write_text("step,stage,loss,kept\n10,main,1,0.5\n20,main,1,0\n30,main,1,0")
    text = ParsedPage(octseg.report(run_copy).path).text
    assert "predicts only background" in text
    assert "masks out every pixel after step 10" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"out": "a.toml"}, "html"), ({"scans": 0}, "at least 1"), ({"data": "gone"}, "gone"), ({"split": "x"}, "val")],
)
def test_report_rejects_invalid_arguments(trained_run, arguments, message):
    with pytest.raises(OctsegError, match=message):
        octseg.report(trained_run, **arguments)


def test_report_failure_keeps_run_and_removes_stale_report(run_copy, phantom_manifest, monkeypatch, caplog):
    monkeypatch.setattr(train_workflow, "write_training_report", lambda *_: 1 / 0)
    run = train_tiny_model(phantom_manifest, run_copy, method="supervised", overwrite=True)
    assert (run.steps, run.report) == (4, None)
    assert "No report was written: division by zero" in caplog.text


@pytest.mark.skipif(not CHROMIUM_PATH, reason="No Chromium or Chrome is on the PATH")
def test_report_makes_no_requests_and_toggles_overlays_by_keyboard(trained_run):
    requests, errors = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM_PATH).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(trained_run.report.as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        image_stack = page.locator(".stack").first
        screenshots = [image_stack.screenshot()]
        page.focus("#truth")
        for _ in ("truth", "prediction", "errors", "uncertainty"):
            page.keyboard.press("Space")
            screenshots.append(image_stack.screenshot())
            page.keyboard.press("Tab")
    assert len(set(screenshots)) == 5
    assert [url for url in requests if not url.startswith("data:")] == [trained_run.report.as_uri()]
    assert errors == []
