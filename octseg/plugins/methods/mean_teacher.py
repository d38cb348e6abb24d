"""Mean teacher."""

from collections.abc import Mapping

from pydantic import Field

from octseg import Batch, EmaMethod, Loss, Options, Outputs, Source, Target, View, Views, hookimpl, masked_mean, ramp_up


class MeanTeacherOptions(Options):
    weight: float = Field(0.1, ge=0)
    """Final weight of the consistency term."""
    decay: float = Field(0.99, ge=0, lt=1)
    """Decay of the teacher's exponential moving average."""
    noise: float = Field(0.1, ge=0)
    """Scale of the noise on the teacher's input."""


class MeanTeacher(EmaMethod):
    """The student is trained to match its exponential moving average, whose input is a noisy copy of the scan."""

    Options = MeanTeacherOptions
    options: MeanTeacherOptions

    def views(self, batch: Batch) -> Views:
        students = {"labeled": View(batch.labeled), "unlabeled": View(batch.unlabeled)}
        return Views(students, {"teacher": Source(batch.unlabeled, noise=self.options.noise)})

    @hookimpl
    def loss(self, batch: Batch, outputs: Outputs, targets: Mapping[str, Target]) -> Loss:
        error = (outputs["unlabeled"][0].softmax(1) - targets["teacher"].probabilities).square().mean(1)
        consistency = self.options.weight * ramp_up(batch.progress) * masked_mean(error, batch.valid)
        return Loss({"supervised": self.supervised(outputs["labeled"], batch.labels), "consistency": consistency})
