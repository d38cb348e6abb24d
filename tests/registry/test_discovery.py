import json
import sys

import pytest
from click.testing import CliRunner

import octseg
from octseg.cli.main import main
from octseg.registry import discovery
from octseg.testing.runs import train_tiny_model
from tests.helpers import read_rows

ENTROPY_MINIMIZATION = '''
    from octseg import Loss, Method, Options, View, Views, hookimpl

    class Sharpen(Method):
        """Minimizes entropy."""

        class Options(Options):
            weight: float = 0.1

        def views(self, batch):
            return Views({"labeled": View(batch.labeled), "unlabeled": View(batch.unlabeled)})

        @hookimpl
        def loss(self, batch, outputs):
            p = outputs["unlabeled"][0].softmax(1)
            entropy = -self.options.weight * (p * p.log()).sum(1).mean()
            return Loss({"supervised": self.supervised(outputs["labeled"], batch.labels), "entropy": entropy})
'''


def test_third_party_method_is_listed_and_trains(install_distribution, phantom_manifest, tmp_path):
    install_distribution("sharpen", ENTROPY_MINIMIZATION, "[octseg.methods]\nsharpen = sharpen:Sharpen")
    discovery.load_component("methods", "tcus", octseg.Method)
    assert "sharpen" in discovery.list_names("methods")
    assert "sharpen" not in sys.modules
    assert octseg.Component("sharpen", "sharpen", "Minimizes entropy.") in octseg.components("methods")
    run = train_tiny_model(phantom_manifest, tmp_path / "run", {"method.weight": 0.5}, method="sharpen")
    assert float(read_rows(run.path / "metrics.csv")[-1]["loss/entropy"]) > 0


def test_broken_plugin_is_reported_and_does_not_affect_others(install_distribution):
    install_distribution(
        "faulty", "raise RuntimeError('no license')", "[octseg.methods]\nbad = faulty:Bad\nmissing = nowhere.x:Missing"
    )
    with pytest.raises(octseg.OctsegError, match=r"'bad' from faulty cannot be used.*no license"):
        discovery.load_component("methods", "bad", octseg.Method)
    assert "nowhere" in next(
        component.problem for component in octseg.components("methods") if component.name == "missing"
    )
    assert discovery.load_component("methods", "tcus", octseg.Method).__name__ == "Tcus"


def test_duplicate_names_are_reported_and_built_in_takes_precedence(install_distribution):
    install_distribution("left", "", "[octseg.methods]\ncustom = left:A\ntcus = left:A")
    install_distribution("right", "", "[octseg.methods]\ncustom = right:A")
    with pytest.raises(octseg.OctsegError, match=r"from right.*left registers the same name"):
        discovery.load_component("methods", "custom", octseg.Method)
    unusable = [component for component in octseg.components("methods") if component.problem]
    assert {(component.name, component.distribution) for component in unusable} == {
        ("custom", "left"),
        ("custom", "right"),
        ("tcus", "left"),
    }
    assert discovery.load_component("methods", "tcus", octseg.Method).__name__ == "Tcus"


def test_wrong_base_class_is_rejected(install_distribution):
    install_distribution("plain", "class A: ...", "[octseg.methods]\nplain = plain:A")
    with pytest.raises(octseg.OctsegError, match=r"not a subclass of octseg\.Method"):
        discovery.load_component("methods", "plain", octseg.Method)


@pytest.mark.parametrize(
    ("module", "source", "cause"),
    [
        ("raises", "print('hello'); raise RuntimeError('no license')", "RuntimeError: no license"),
        ("missing_import", "import absent_library", "No module named 'absent_library'"),
        ("exits", "raise SystemExit('wrong driver')", "wrong driver"),
        ("invalid_syntax", "class A(", "SyntaxError"),
        ("renamed", "class B: ...", "no attribute 'A'"),
        ("unrelated", "class A: ...", "not a subclass of octseg.Backbone"),
    ],
)
def test_list_shows_broken_plugin_with_distribution_and_cause(module, source, cause, install_distribution):
    install_distribution(module, source, f"[octseg.backbones]\ncustom = {module}:A")
    result = CliRunner().invoke(main, ["list", "backbones", "--json"])
    rows = {row["name"]: row for row in json.loads(result.stdout)}
    assert (result.exit_code, rows["custom"]["distribution"]) == (0, module)
    assert cause in rows["custom"]["problem"]
    assert (rows["unet"]["distribution"], rows["unet"]["problem"]) == ("octseg", None)
    text = " ".join(CliRunner().invoke(main, ["list"]).stdout.split())
    assert f"custom {module} Cannot be used:" in text
    assert cause in text
    assert " ".join(["unet", "octseg", *rows["unet"]["summary"].split()[:2]]) in text


@pytest.mark.parametrize(
    ("body", "cause"), [("def __init__(self): 1 / 0", "ZeroDivisionError"), ("suffixes = '.custom'", "must be a tuple")]
)
def test_broken_reader_is_logged_once_and_does_not_block_training(
    body, cause, install_distribution, phantom_manifest, tmp_path, caplog
):
    install_distribution(
        "broken_reader",
        f"import octseg\nclass A(octseg.Reader):\n    {body}",
        "[octseg.readers]\ncustom = broken_reader:A",
    )
    assert cause in next(reader.problem for reader in octseg.components("readers") if reader.name == "custom")
    assert train_tiny_model(phantom_manifest, tmp_path / "run").steps == 4
    assert caplog.text.count("The reader 'custom' from broken_reader cannot be used") == 1
