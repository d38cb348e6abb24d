"""The baseline without unlabeled scans."""

from octseg import Batch, Loss, Method, Outputs, Stage, View, Views, hookimpl


class Supervised(Method):
    """Labeled scans only: the baseline of every comparison."""

    stages = (Stage(unlabeled=False),)

    def views(self, batch: Batch) -> Views:
        return Views({"labeled": View(batch.labeled)})

    @hookimpl
    def loss(self, batch: Batch, outputs: Outputs) -> Loss:
        return Loss({"supervised": self.supervised(outputs["labeled"], batch.labels)})
