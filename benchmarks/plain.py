"""Baseline implementations: eager float32, with Python loops over the Monte Carlo passes and the EMA update.

The networks are octseg's backbones, without its trainer. The batch is already on the device, and there is no
augmentation beyond the method's own, no logging and no extra weight average: all of that favors these loops.
A moving-average teacher averages parameters only and stays in training mode, as in the field's code.
Neither side uses cudnn.benchmark.
"""

import copy
import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.timing import Stopwatch, Timing
from benchmarks.workloads import Workload
from octseg import Backbone
from octseg.configs.settings import ComponentSettings
from octseg.core.networks.backbone import resolve_backbone

SCALES = {"tcus": 3, "urpc": 4}
VARIANT_OF = {"tcsm": "tcus", "mean-teacher": "uamt", "plain-sls": "usls", "usls-cached": "usls"}
"""Methods that reuse another method's loss function."""
EMA_METHODS = ("tcus", "uamt", "bcp", "strip-match")
"""Methods whose teacher is an exponential moving average of the student."""


def build_backbone(name: str, options: dict[str, object], classes: int, scales: int) -> Backbone:
    component = resolve_backbone(ComponentSettings(name=name, **options))
    return component.cls(component.options, classes, scales)


def run_heads(network: Backbone, features: list[Tensor], size: torch.Size, scales: int = 1) -> list[Tensor]:
    outputs = [head(x) for head, x in zip(network.heads, network.decode(features, scales), strict=False)]
    return [x if x.shape[2:] == size else F.interpolate(x, size, mode="bilinear") for x in outputs]


def run_network(network: Backbone, x: Tensor, scales: int = 1) -> list[Tensor]:
    return run_heads(network, network.encode(x), x.shape[2:], scales)


def add_noise(x: Tensor) -> Tensor:
    return x + (torch.randn_like(x) * 0.1).clamp(-0.2, 0.2)


def compute_dice_loss(logits: Tensor, labels: Tensor, mask: Tensor | float = 1.0) -> Tensor:
    p, y = logits.softmax(1) * mask, F.one_hot(labels, logits.shape[1]).permute(0, 3, 1, 2) * mask
    return 1 - ((2 * (p * y).sum((0, 2, 3)) + 1) / ((p + y).sum((0, 2, 3)) + 1)).mean()


def compute_supervised_loss(scales: list[Tensor], labels: Tensor) -> Tensor:
    return torch.stack(
        [F.cross_entropy(x[: len(labels)], labels) + compute_dice_loss(x[: len(labels)], labels) for x in scales]
    ).mean()


class PlainLoop:
    def __init__(self, workload: Workload, device: str) -> None:
        self.method, self.family = workload.method, VARIANT_OF.get(workload.method, workload.method)
        labeled, unlabeled = workload.get_batch_size(device)
        self.student = build_backbone(
            workload.backbone, workload.backbone_options, workload.classes, SCALES.get(self.method, 1)
        )
        self.teacher = copy.deepcopy(self.student.to(device))
        if self.family == "usls":  # a frozen teacher needs only its dropout
            for module in self.teacher.modules():
                module.training = isinstance(module, nn.Dropout | nn.Dropout2d)
        trained = nn.ModuleList([self.student, self.teacher] if self.method == "cps" else [self.student])
        self.optimizer = torch.optim.AdamW(trained.parameters(), 1e-4)
        self.x = torch.randn(labeled + unlabeled, 1, *workload.size, device=device)
        self.y = torch.randint(workload.classes, (labeled, *workload.size), device=device)
        self.labeled_count = labeled

    def run_step(self) -> None:
        loss = getattr(self, f"compute_{self.family.replace('-', '_')}_loss")()
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        if self.family in EMA_METHODS:
            for old, new in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
                old.data.mul_(0.99).add_(new.data, alpha=0.01)

    @torch.no_grad()
    def sample_teacher(self, x: Tensor, count: int, noise: bool) -> Tensor:
        return torch.stack(
            [run_network(self.teacher, add_noise(x) if noise else x)[0].softmax(1) for _ in range(count)]
        )

    def compute_supervised_loss(self) -> Tensor:
        return compute_supervised_loss(run_network(self.student, self.x[: self.labeled_count]), self.y)

    def compute_tcus_loss(self) -> Tensor:
        theta = torch.eye(2, 3, device=self.x.device) + 0.05 * torch.randn(len(self.x), 2, 3, device=self.x.device)
        grid = F.affine_grid(theta, list(self.x.shape), align_corners=False)
        outputs = run_network(self.student, self.x, SCALES.get(self.method, 1))
        outputs = [F.grid_sample(x, grid, align_corners=False) for x in outputs]
        labels = F.grid_sample(self.y[:, None].float(), grid[: self.labeled_count], "nearest", align_corners=False)[
            :, 0
        ].long()
        warped = F.grid_sample(self.x[self.labeled_count :], grid[self.labeled_count :], align_corners=False)
        q = self.sample_teacher(warped, 1, noise=False)[0]
        mask = torch.ones_like(q[:, 0])
        if self.method == "tcus":
            u = self.sample_teacher(warped, 10, noise=True).var(0).sum(1)
            mask = (u / u.amax((1, 2), keepdim=True) < 0.15).float()
        error = torch.stack([((x[self.labeled_count :].softmax(1) - q) ** 2).mean(1) for x in outputs]).mean(0)
        return (
            compute_supervised_loss(outputs, labels) + ((error * mask).sum((1, 2)) / (mask.sum((1, 2)) + 1e-8)).mean()
        )

    def compute_uamt_loss(self) -> Tensor:
        outputs, unlabeled = run_network(self.student, self.x), self.x[self.labeled_count :]
        error = (
            (outputs[0][self.labeled_count :].softmax(1) - self.sample_teacher(unlabeled, 1, noise=True)[0]) ** 2
        ).mean(1)
        mask = torch.ones_like(error)
        if self.method == "uamt":
            mean = self.sample_teacher(unlabeled, 8, noise=True).mean(0)
            mask = (-(mean * (mean + 1e-6).log()).sum(1) < 0.9 * math.log(mean.shape[1])).float()
        return compute_supervised_loss(outputs, self.y) + 0.1 * (error * mask).sum() / (mask.sum() + 1e-8)

    def compute_usls_loss(self) -> Tensor:
        outputs, z = (
            run_network(self.student, self.x),
            self.sample_teacher(self.x[self.labeled_count :], 10, noise=False).mean(0),
        )
        omega = torch.exp(2 * (z * (z + 1e-6).log()).sum(1, keepdim=True))
        weights = F.one_hot(z.argmax(1), z.shape[1]).permute(0, 3, 1, 2) * omega
        total = weights.sum((2, 3))
        per_class = -(weights * outputs[0][self.labeled_count :].log_softmax(1)).sum((2, 3)) / (total + 1e-8)
        return compute_supervised_loss(outputs, self.y) + (per_class * (total > 50)).sum(1).mean()

    def compute_cps_loss(self) -> Tensor:
        first, second = run_network(self.student, self.x), run_network(self.teacher, self.x)
        cross = F.cross_entropy(first[0], second[0].argmax(1)) + F.cross_entropy(second[0], first[0].argmax(1))
        return compute_supervised_loss(first, self.y) + compute_supervised_loss(second, self.y) + 1.5 * cross

    def compute_urpc_loss(self) -> Tensor:
        outputs = run_network(self.student, self.x, 4)
        p = torch.stack([x[self.labeled_count :].softmax(1) for x in outputs])
        divergence = (p.mean(0) * (p.mean(0).log() - p.log())).sum(2, keepdim=True)
        rectified = ((p.mean(0) - p) ** 2 * torch.exp(-divergence)).mean() / torch.exp(-divergence).mean()
        return compute_supervised_loss(outputs, self.y) + 0.1 * (rectified + divergence.mean())

    def compute_fixmatch_loss(self) -> Tensor:
        weak = self.x[self.labeled_count :]
        with torch.no_grad():
            confidence, labels = run_network(self.student, weak)[0].softmax(1).max(1)
        outputs = run_network(self.student, torch.cat([self.x[: self.labeled_count], add_noise(weak)]))
        errors = F.cross_entropy(outputs[0][self.labeled_count :], labels, reduction="none")
        return compute_supervised_loss(outputs, self.y) + (errors * (confidence >= 0.95)).mean()

    def compute_bcp_loss(self) -> Tensor:
        (labeled, unlabeled), box = self.x.chunk(2), torch.zeros_like(self.y, dtype=torch.bool)
        box[:, : 2 * box.shape[1] // 3, : 2 * box.shape[2] // 3] = True
        pseudo_labels, loss = self.sample_teacher(unlabeled, 1, noise=False)[0].argmax(1), self.x.new_zeros(())
        for labeled_region in (box, ~box):
            logits = run_network(self.student, labeled.where(labeled_region[:, None], unlabeled))[0]
            for labels, mask, weight in ((self.y, labeled_region, 1.0), (pseudo_labels, ~labeled_region, 0.5)):
                errors = F.cross_entropy(logits, labels, reduction="none")
                loss = loss + weight * (
                    (errors * mask).sum() / mask.sum() + compute_dice_loss(logits, labels, mask[:, None])
                )
        return loss

    def compute_strip_match_loss(self) -> Tensor:
        weak = self.x[self.labeled_count :]
        q = (self.sample_teacher(weak, 1, noise=False) + self.sample_teacher(weak.flip(3), 1, noise=False).flip(4))[
            0
        ] / 2
        confidence, labels = q.max(1)
        outputs = run_network(self.student, torch.cat([self.x[: self.labeled_count], add_noise(weak)]))
        errors = F.cross_entropy(outputs[0][self.labeled_count :], labels, reduction="none")
        return compute_supervised_loss(outputs, self.y) + (errors * confidence**2).mean()

    def compute_unimatch_loss(self) -> Tensor:
        features, weak = self.student.encode(self.x), self.x[self.labeled_count :]
        both = run_heads(
            self.student, [torch.cat([f, F.dropout2d(f[self.labeled_count :])]) for f in features], weak.shape[2:]
        )[0]
        confidence, labels = both[self.labeled_count : len(self.x)].detach().softmax(1).max(1)
        mask = (confidence >= 0.95)[:, None]
        strong = run_network(self.student, torch.cat([add_noise(weak), add_noise(weak)]))[0].chunk(2)
        unlabeled = 0.5 * compute_dice_loss(both[len(self.x) :], labels, mask) + 0.25 * sum(
            compute_dice_loss(x, labels, mask) for x in strong
        )
        return compute_supervised_loss([both], self.y) + unlabeled


def time_plain(workload: Workload, device: str, launch_time: float, seconds: float) -> Timing:
    loop, stopwatch = PlainLoop(workload, device), Stopwatch(device, launch_time, seconds)
    while True:
        loop.run_step()
        if stopwatch.record_step():
            return stopwatch.get_timing()
