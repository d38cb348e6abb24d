"""The two-stage schedule of BCP and strip-match."""

from octseg import Stage


def make_pretraining_stages(fraction: float) -> tuple[Stage, Stage]:
    """Return a supervised stage of `fraction` of the steps, and a semi-supervised stage of the remaining steps.

    The second stage initializes the teacher with the student's weights.
    """
    return Stage("labeled", fraction, unlabeled=False), Stage("both", 1 - fraction, copies={"teacher": "student"})
