"""Invalid plugins raise a specific error, instead of failing obscurely or training incorrectly."""

import pytest

import octseg
from octseg.testing.runs import train_tiny_model

METHOD_SOURCE = """
from octseg import *

class Custom(Method):
    def views(self, batch):
        return Views({"labeled": View(batch.labeled)}, {})

    @hookimpl
    def loss(self, batch, outputs):
        term = self.supervised(outputs["labeled"][0], batch.labels)
        return Loss({"supervised": term})
"""


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("return Views", "Views", "Custom.views must return Views"),
        ("View(batch.labeled)", "batch.labeled", "Custom.views must return Views"),
        ("View(batch.labeled)", "View(batch.labeled, 'studnet')", "'studnet'. Valid names: student"),
        ("{})", "{'q': Source(batch.unlabeled)})", "'teacher'. Valid names: student"),
        ("{})", "{'q': Source(batch.labeled, view='labelled')})", "'labelled'. Valid names: labeled"),
        ("(Method):", "(Method):\n    networks = ('a', 'b')", "'student'. Valid names: a, b"),
        ("(Method):", "(Method):\n    stages = [Stage(trains='student')]", "needs a tuple"),
        ("(Method):", "(Method):\n    class Options: ...", "do not derive from octseg.Options"),
        ("(Method):", "(Method):\n    class Options(Options): tau: float", "'method.tau' has no default"),
        ("(Method):", "(EmaMethod):", "need a `decay`"),
        ("@hookimpl\n    def loss", "def unused", "implements the 'loss' hook"),
        ('Loss({"supervised": term})', "term", r"must return Loss\("),
        (": term}", ": 0.0}", "'supervised' as a scalar tensor"),
        (": term}", ": term}, batch.valid", "'kept' as a scalar tensor"),
    ],
)
def test_invalid_method_raises_specific_error(
    original, replacement, message, install_distribution, phantom_manifest, tmp_path
):
    install_distribution(
        "custom", METHOD_SOURCE.replace(original, replacement), "[octseg.methods]\ncustom = custom:Custom"
    )
    with pytest.raises(octseg.OctsegError, match=message):
        train_tiny_model(phantom_manifest, tmp_path / "run", method="custom")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("return_expression", ["features[0]", "features * 2"])
def test_decoder_without_one_map_per_scale_raises_specific_error(
    return_expression, install_distribution, phantom_manifest, tmp_path
):
    source = f"""
        from torch import nn
        from octseg import Backbone

        class Custom(Backbone):
            def __init__(self, options, classes, scales):
                super().__init__(options, classes, scales)
                self.heads = nn.ModuleList([nn.Conv2d(1, classes, 1)])

            def encode(self, x):
                return [x]

            def decode(self, features, scales):
                return {return_expression}
    """
    install_distribution("custom", source, "[octseg.backbones]\ncustom = custom:Custom")
    with pytest.raises(octseg.OctsegError, match=r"Custom\.decode must return a list"):
        octseg.train(phantom_manifest, method="supervised", backbone="custom", steps=2, out=tmp_path / "run")


@pytest.mark.parametrize("definition", ["read(self, path): return np.ones((8, 8))", "read_all(self, path): return []"])
def test_reader_without_scan_result_is_reported_as_failure(definition, install_distribution, trained_run, tmp_path):
    source = f"import numpy as np, octseg\nclass Custom(octseg.Reader):\n  suffixes = ('.custom',)\n  def {definition}"
    install_distribution("custom", source, "[octseg.readers]\ncustom = custom:Custom")
    (tmp_path / "a.custom").touch()
    [reason] = octseg.predict(trained_run, tmp_path / "a.custom", tmp_path / "out").failures.values()
    assert reason.startswith("Custom must return a Scan")
