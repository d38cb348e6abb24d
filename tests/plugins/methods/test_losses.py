"""The loss of each built-in method. Every method must have a reference implementation in `EQUATIONS`."""

import pytest

from octseg.testing import record_step
from tests.helpers import list_built_in_names
from tests.plugins.methods.equations import EQUATIONS


@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("stage_index", [0, -1])
@pytest.mark.parametrize("method", list_built_in_names("methods"))
def test_loss_matches_reference_equations(method, stage_index, class_count):
    step = record_step(method, class_count, stage_index, {"method.favor": 2} if method == "strip-match" else None)
    expected_supervised, expected_unsupervised = EQUATIONS[method](step)
    assert step.loss.terms["supervised"].item() == pytest.approx(expected_supervised, rel=1e-4)
    assert step.unlabeled.item() == pytest.approx(expected_unsupervised, rel=1e-4)
    if step.loss.kept is not None and step.method.estimator:
        assert 0 < step.loss.kept < 1


@pytest.mark.parametrize("estimator", list_built_in_names("uncertainty"))
@pytest.mark.parametrize("method", ["tcus", "uamt", "usls", "unimatch", "fixmatch", "strip-match"])
def test_loss_accepts_any_estimator(method, estimator):
    step = record_step(method, settings={"uncertainty": estimator})
    [uncertainty] = step.uncertainty.values()
    assert 0 <= uncertainty.value.min() <= uncertainty.value.max() <= uncertainty.bound + 1e-6
    assert step.unlabeled > 0
    assert (step.loss.kept == 1) == (estimator == "none") or method in ("usls", "uamt")
