import json
import shutil
import signal
import subprocess
import sys
import time

import pytest
from click.testing import CliRunner

import octseg
from octseg.cli.main import main
from tests.helpers import list_built_in_names

TINY_ARGUMENTS = [
    "--backbone",
    "unet",
    "--set",
    "backbone.width=4",
    "--size",
    "32x48",
    "--batch",
    "2+2",
    "--device",
    "cpu",
]


def invoke_cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize("arguments", [["--help"], ["list"], ["train", "--help"]])
def test_help_and_list_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "octseg", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported_modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported_modules
    assert imported_modules.isdisjoint({"torch", "numpy", "pydantic"})


def test_list_and_describe_cover_every_component():
    rows_by_kind = json.loads(invoke_cli("list", "--json").stdout)
    method_rows = json.loads(invoke_cli("list", "methods", "--json").stdout)
    assert [row["name"] for row in method_rows] == list_built_in_names("methods")
    for row in (row for rows in rows_by_kind.values() for row in rows):
        assert row["summary"] in invoke_cli("describe", row["name"]).stdout
    assert "method.psi.rotation" in invoke_cli("describe", "tcus").stdout
    assert "optimizer.lr" in invoke_cli("describe", "settings").stdout


def test_train_predict_evaluate_succeed_in_sequence(phantom_manifest, tmp_path):
    result = invoke_cli("train", "--data", phantom_manifest, "--out", tmp_path / "run", "--steps", 3, *TINY_ARGUMENTS)
    assert result.exit_code == 0
    assert all(text in result.stderr for text in ("4 labeled and 5 unlabeled", "RPE = 3", "3/3", "kept", "val Dice"))
    assert "\x1b" not in result.output
    assert (
        invoke_cli(
            "predict", tmp_path / "run", phantom_manifest.parent / "images", "--out", tmp_path / "masks"
        ).exit_code
        == 0
    )
    evaluation = json.loads(invoke_cli("evaluate", tmp_path / "run", "--data", phantom_manifest, "--json").stdout)
    assert evaluation["mean_dice"] == octseg.evaluate(tmp_path / "run", phantom_manifest).mean_dice
    assert [row["name"] for row in evaluation["classes"]][-2:] == ["fluid", "drusen"]
    output = invoke_cli("evaluate", "--predictions", tmp_path / "masks", "--data", phantom_manifest).stdout
    assert f"{evaluation['mean_dice']:.4f}" in output


def test_predict_continues_after_corrupt_file(trained_run, phantom_manifest, tmp_path):
    images = shutil.copytree(phantom_manifest.parent / "images", tmp_path / "images")
    (images / "003.png").write_bytes(b"oops")
    result = invoke_cli("predict", trained_run.path, images, "--out", tmp_path / "masks")
    assert (result.exit_code, len(list((tmp_path / "masks").iterdir()))) == (2, 13)
    assert "003.png" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("train --data nowhere", "nowhere"),
        ("train --method tucs", "tucs"),
        ("train --set method.treshold=1", "treshold"),
        ("train --config nothing", "nothing"),
        ("train --resume", "--out"),
        ("train --resume --out typo", "typo"),
        ("train --device gpu", "gpu"),
        ("predict nowhere . --out ../masks", "no trained model"),
        ("evaluate --data .", "--predictions"),
        ("describe nothing", "nothing"),
    ],
)
def test_user_error_prints_one_line_and_exits_with_code_2(arguments, expected_text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke_cli(*arguments.split())
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert expected_text in result.stderr
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_saves_checkpoint_and_exits_without_traceback(signal_number, phantom_manifest, tmp_path):
    command = [
        sys.executable,
        "-m",
        "octseg",
        "train",
        "--data",
        phantom_manifest,
        "--out",
        tmp_path,
        "--steps",
        "99999",
        *TINY_ARGUMENTS,
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Training "))
        time.sleep(1)
        process.send_signal(signal_number)
        message = process.stderr.read()
    assert process.returncode == 128 + signal_number
    assert "--resume" in message
    assert "Traceback" not in message
    assert (tmp_path / "checkpoint.safetensors").exists()
