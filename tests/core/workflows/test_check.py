import gzip
import json
import logging
import shutil

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import octseg
from octseg.cli.main import main
from octseg.core.data.scans import cache
from octseg.core.plotting.colors import COLORS
from octseg.testing.runs import train_tiny_model
from tests.helpers import make_banded_mask, make_noise_image, save_image, write_data_directory
from tests.plugins.readers import builders


def test_check_reports_statistics_and_writes_contact_sheet(phantom_manifest, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    findings = json.loads(CliRunner().invoke(main, ["check", str(phantom_manifest), "--json"]).stdout)
    assert (findings["labeled"], findings["unlabeled"], findings["problems"]) == (9, 5, [])
    assert {name: split["labeled"] for name, split in findings["splits"].items()} == {"train": 4, "val": 2, "test": 3}
    masks = [np.asarray(Image.open(phantom_manifest.parent / f"masks/00{index}.png")) for index in range(4)]
    assert [statistics["share"] for statistics in findings["classes"]] == pytest.approx(
        np.bincount(np.ravel(masks), minlength=7) / np.size(masks)
    )
    assert 'layers = ["inner retina", "outer retina", "RPE", "choroid"]' in findings["notes"][0]
    colors = {"#{:02x}{:02x}{:02x}".format(*color) for _, color in Image.open(findings["sheet"]).getcolors(2**24)}
    assert colors >= set(COLORS[:6])


def test_check_reports_all_problems_and_matches_train(tmp_path):
    write_data_directory(
        tmp_path,
        [
            make_banded_mask([0, 1]),
            make_banded_mask([0, 1], (20, 48)),
            make_banded_mask([0, 7]),
            make_banded_mask([0, 1]),
        ],
        unlabeled=2,
    )
    (tmp_path / "masks/3.png").write_bytes(b"oops")
    (tmp_path / "images/4.png").write_bytes(b"oops")
    shutil.copy(tmp_path / "images/0.png", tmp_path / "copy.png")
    (tmp_path / "dataset.toml").write_text("classes = { background = 0, fluid = 1 }")
    rows = [f"images/{index}.png,masks/{index}.png,a,train" for index in range(4)]
    rows += ["images/4.png,,b,train", "images/5.png,,a,val", "copy.png,,c,test", "missing.png,,d,train"]
    (tmp_path / "m.csv").write_text("\n".join(["image,mask,patient,split", *rows]))
    findings = octseg.check(tmp_path / "m.csv", sheet=tmp_path / "sheet.png")
    causes = [
        "missing.png",
        "3.png is damaged",
        "2.png contains 7",
        "4.png is damaged",
        "20x48",
        "Patient 'a'",
        "same pixels",
    ]
    matched_causes = [[cause for cause in causes if cause in problem] for problem in findings.problems]
    assert matched_causes == [[cause] for cause in causes]
    assert findings.duplicates == [["images/0.png", "copy.png"]]
    assert (tmp_path / "sheet.png").exists()
    with pytest.raises(octseg.OctsegError) as error:
        train_tiny_model(tmp_path / "m.csv", tmp_path / "run")
    assert str(error.value).splitlines() == findings.problems


def test_contact_sheet_is_not_indexed_and_overwrites_no_other_file(tmp_path, monkeypatch):
    save_image(tmp_path / "a_mask.png", make_banded_mask([0, 1]))
    original_bytes = save_image(tmp_path / "a.png", make_noise_image(0)).read_bytes()
    monkeypatch.chdir(tmp_path)
    results = [CliRunner().invoke(main, ["check", ".", "--json", *flags]) for flags in ([], [], ["--sheet", "a.png"])]
    assert [json.loads(result.stdout)["unlabeled"] for result in results] == [0, 0, 0]
    assert (tmp_path / "a.png").read_bytes() == original_bytes


def test_check_reports_spacing_origin_and_eye(tmp_path):
    write_data_directory(tmp_path, [make_banded_mask([0, 1])], unlabeled=0)
    builders.write_vol(tmp_path / "images/v.vol", builders.make_volume() / 255, eye="OS")
    png, vol = (scan.acquisition for scan in octseg.check(tmp_path).scans)
    assert (png.spacing, png.spacing_origin, png.eye) == ((None, None, None), None, None)
    assert (vol.spacing, vol.spacing_origin, vol.eye) == (pytest.approx(builders.SPACING), "header", "OS")
    (tmp_path / "dataset.toml").write_text("spacing = [0.25, 0.002, 0.006]")
    findings = octseg.check(tmp_path)
    assert {(scan.acquisition.spacing, scan.acquisition.spacing_origin) for scan in findings.scans} == {
        ((0.25, 0.002, 0.006), "dataset.toml")
    }
    assert any("overrides the header spacing" in message and "v.vol" in message for message in findings.notes)


def test_outputs_contain_no_patient_data_from_headers(tmp_path, monkeypatch, caplog):
    data, output_directory, pixels = tmp_path / "data", tmp_path / "out", builders.make_volume((3, 32, 48))
    data.mkdir()
    monkeypatch.setenv("OCTSEG_CACHE", str(output_directory / "cache"))
    monkeypatch.setattr(cache, "MEMORY_BYTES", 0)
    caplog.set_level(logging.DEBUG)
    builders.write_vol(data / "a.vol", pixels / 255, np.ones((2, 3, 48)) * np.array([8, 20])[:, None, None])
    builders.write_dicom(data / "b.dcm", pixels[:, ::-1].copy())
    builders.write_xml(data / "c.xml", pixels[..., ::-1].copy())
    findings = octseg.check(data, sheet=output_directory / "sheet.png")
    run = train_tiny_model(data, output_directory / "run")
    assert len(octseg.predict(run, data, output_directory / "masks", save_uncertainty=True, save_scans=True).masks) == 3
    texts = [caplog.text, repr(findings), repr(octseg.evaluate(run, data, split="train"))]
    files = [path for path in output_directory.rglob("*") if path.is_file()]
    file_contents = [(gzip.decompress if path.suffix == ".gz" else bytes)(path.read_bytes()) for path in files]
    all_output = b"".join([*file_contents, *map(str.encode, texts), repr(files).encode()])
    assert any(path.suffix == ".scans" for path in files)
    assert not any(
        identifier.encode() in all_output for identifier in (builders.PATIENT_ID, builders.PATIENT_NAME, "19470203")
    )
