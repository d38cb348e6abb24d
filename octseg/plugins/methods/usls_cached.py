"""U-SLS with precomputed soft labels, so that a training step runs no teacher passes."""

from dataclasses import replace

from octseg import Batch, SoftLabels, Task, Views
from octseg.plugins.methods.usls import Usls, UslsOptions


class UslsCached(Usls):
    """U-SLS with each scan's soft label computed once, and then warped with the scan.

    The teacher predicts each scan once, without augmentation, whereas in U-SLS it predicts every augmented copy. Only
    the mean of its passes is stored, so an estimator of their variance is rejected.
    """

    def __init__(self, options: UslsOptions, task: Task) -> None:
        super().__init__(options, task)
        teacher_stage, student_stage = self.stages
        self.stages = (teacher_stage, replace(student_stage, soft_labels=SoftLabels("teacher", options.passes)))

    def views(self, batch: Batch) -> Views:
        views = super().views(batch)
        sources = {name: replace(source, known=batch.soft_labels) for name, source in views.sources.items()}
        return replace(views, sources=sources)
