import numpy as np
import pytest

from octseg.testing import MethodContract, record_step


class TestContract(MethodContract):
    method = "ict"


def test_consistency_term_matches_float64_reference():
    step = record_step("ict", settings={"method.alpha": 2.0, "method.weight": 0.5})
    a, b = step.views.notes["ratios"].flatten().tolist()
    u, q = (x.double().numpy() for x in (step.batch.unlabeled, step.targets["teacher"].probabilities))
    mixed_scans, targets = (np.stack([a * x[0] + (1 - a) * x[1], b * x[1] + (1 - b) * x[0]]) for x in (u, q))
    np.testing.assert_allclose(step.views.students["mixed"].images, mixed_scans, atol=1e-6)

    p = step.outputs["mixed"][0].detach().double().softmax(1).numpy()
    error = ((p - targets) ** 2).mean(1)[:, step.batch.valid.all(0).numpy()].mean()
    ramp = np.exp(-5 * (1 - step.batch.progress.item()) ** 2)
    assert step.loss.terms["consistency"].item() == pytest.approx(0.5 * ramp * error, rel=1e-4)
