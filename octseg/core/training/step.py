"""The training step, and the `Learner` module that owns all the state that it updates."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from octseg.configs.settings import Settings
from octseg.core.method import checks
from octseg.core.method.estimator import build_estimator
from octseg.core.method.hooks import HookDispatcher
from octseg.core.method.method import Method, Task, resolve_method
from octseg.core.method.types import Batch, Loss, Outputs, Source, Stage, Target, Uncertainty, View
from octseg.core.networks.factory import build_network, disable_pretrained_weights, is_from_scratch
from octseg.core.networks.network import Network, Perturbation, ema
from octseg.core.runtime.device import Hardware
from octseg.core.transforms.flatten import OVERSAMPLING, Band, Flattening
from octseg.core.transforms.intensity import jitter
from octseg.core.transforms.warp import Warp
from octseg.errors import OctsegError
from octseg.registry.hooks import hookimpl


@dataclass(frozen=True)
class StepInputs:
    """The inputs of a step, as device tensors that are overwritten in place so that a CUDA graph can replay it."""

    scans: Tensor
    """(labeled + unlabeled, H, W) uint8."""
    labels: Tensor
    """(labeled, H, W) uint8."""
    step: Tensor
    progress: Tensor
    soft_labels: Tensor | None = None
    """(unlabeled, C, h, W) uint8, at the network's input size."""


class DefaultHooks:
    """The hook implementations that apply unless the method or the estimator overrides them."""

    @hookimpl
    def consistency_target(self, source: Source, networks: Mapping[str, Network], outputs: Outputs) -> Target:
        view = source.view
        checks.require_valid_name(source.network, networks, "A Source's `network`")
        return Target(source, networks[source.network], (lambda: outputs[view][0].softmax(1)) if view else None)

    @hookimpl
    def uncertainty(self, target: Target) -> Uncertainty:
        return Uncertainty.zero(target)


class Learner(nn.Module):
    """A method, its networks, and the moving average of the weights that is saved as the model."""

    def __init__(
        self,
        settings: Settings,
        class_pixels: Tensor,
        hardware: Hardware,
        load_pretrained: bool = True,
        band: Band | None = None,
    ) -> None:
        """Build the method and its networks. Pass `load_pretrained=False` if a checkpoint provides the weights."""
        super().__init__()
        backbone_settings = settings.backbone if load_pretrained else disable_pretrained_weights(settings.backbone)
        self.settings, self.hardware, self.band = settings, hardware, band
        self.eager_stages: set[str] = set()
        """The names of the stages whose step cannot be captured as a CUDA graph."""
        task = Task(class_pixels, settings.loss, settings.augment.flip)
        resolved_method = resolve_method(settings.method)
        with hardware.fork_rng(settings.seed):
            self.method: Method = resolved_method.cls(resolved_method.options, task)
            checks.check_stages(self.method)
            self.networks = {
                name: build_network(backbone_settings, task.classes, self.method.scales, hardware)
                for name in self.method.networks
            }
            self.method.add_layers(self.networks)
        self.method.to(hardware.device)
        if is_from_scratch(settings.backbone):
            for network in self.networks.values():
                network.backbone.encoder_rate = 1.0
        self.nets = nn.ModuleDict(self.networks)
        self.average = copy.deepcopy(self.networks[self.method.networks[0]]).eval().requires_grad_(False)
        self.plugins = [self.method, *([build_estimator(settings.uncertainty)] if settings.uncertainty else [])]
        self.hooks = HookDispatcher(DefaultHooks(), *self.plugins)
        if any(stage.soft_labels for stage in self.method.stages) and getattr(self.plugins[-1], "needs_spread", False):
            raise OctsegError(
                f"The method '{resolved_method.name}' caches only the mean of its Monte Carlo passes, but the "
                "estimator needs the individual passes. Use --uncertainty entropy."
            )
        if self.method.needs_dropout and not self.average.dropout_modules:
            raise OctsegError(
                f"The method '{resolved_method.name}' needs dropout, but the backbone '{settings.backbone.name}' "
                "has none with these options."
            )

    def begin_stage(self, stage: Stage) -> None:
        """Copy the weights listed in `stage.copies`, and freeze the networks that are not in `stage.trains`."""
        for destination, source in stage.copies.items():
            self.networks[destination].load_state_dict(self.networks[source].state_dict())
        for name, network in self.networks.items():
            network.train(name in stage.trains).requires_grad_(name in stage.trains).zero_grad()

    def step(self, stage: Stage, inputs: StepInputs, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
        """Run one training step and return the metrics to log, as scalars on the device."""
        batch = self.augment_batch(stage, inputs)
        loss = self.compute_loss(batch)
        total_loss = torch.stack(list(loss.terms.values())).sum()
        optimizer.zero_grad()
        total_loss.backward()
        self._average_over_ranks(stage)
        optimizer.step()
        with torch.no_grad():
            self.hooks.update_teacher(batch, self.networks)
            ema(self.average, self.networks[stage.trains[0]], self.settings.average, batch.step)
        values = {"loss": total_loss, **{f"loss/{name}": term for name, term in loss.terms.items()}, "kept": loss.kept}
        metrics = {name: value.detach().clone() for name, value in values.items() if value is not None}
        self.hardware.world.all_reduce_mean([*metrics.values(), *self.method.buffers()])
        return metrics

    def compute_loss(self, batch: Batch) -> Loss:
        views = self.method.views(batch)
        checks.check_views(self.method, views)
        targets: dict[str, Target] = {}
        uncertainty: dict[str, Uncertainty] = {}

        @torch.no_grad()
        def compute_targets(outputs: Outputs, from_views: bool) -> None:
            for name, source in views.sources.items():
                if bool(source.view) == from_views:
                    targets[name] = self.hooks.consistency_target(source, self.networks, outputs)
                    checks.check_target(targets[name])
                    uncertainty[name] = self.hooks.uncertainty(targets[name])
                    checks.check_uncertainty(uncertainty[name])

        # Teacher passes run first, so that their memory does not add to that of the students' activations.
        compute_targets({}, from_views=False)
        outputs = self._forward_students(views.students)
        compute_targets(outputs, from_views=True)
        loss = self.hooks.loss(batch, views, outputs, targets, uncertainty)
        checks.check_loss(loss)
        return loss

    def augment_batch(self, stage: Stage, inputs: StepInputs) -> Batch:
        augment_settings, labeled_count = self.settings.augment, len(inputs.labels)
        images = inputs.scans[:, None] / 255
        row_count = images.shape[2] // OVERSAMPLING if self.band else images.shape[2]
        warp = Warp.random(augment_settings, images[:, :, :row_count], augment_settings.get_crop_width(images.shape[3]))
        scan_warp = warp
        if self.band:  # composing the two transforms interpolates the scans and labels only once
            scan_warp = Warp(warp.x, Flattening.from_images(images, self.band).to_scan_rows(warp.x, warp.y))
        images, valid, soft_labels = scan_warp(images), scan_warp.valid[labeled_count:], None
        if inputs.soft_labels is not None:  # they cover only the band
            soft_labels = warp[labeled_count:](inputs.soft_labels.float())
            valid = valid & warp.valid[labeled_count:]
        return Batch(
            labeled=jitter(images[:labeled_count], augment_settings.intensity),
            labels=scan_warp[:labeled_count].labels(inputs.labels),
            unlabeled=jitter(images[labeled_count:], augment_settings.unlabeled_intensity if stage.unlabeled else 0),
            valid=valid,
            stage=stage,
            step=inputs.step,
            progress=inputs.progress,
            soft_labels=None if soft_labels is None else soft_labels / soft_labels.sum(1, keepdim=True).clamp(min=1),
        )

    def _average_over_ranks(self, stage: Stage) -> None:
        """Average the gradients and BatchNorm statistics, so that students and teachers stay identical on all ranks."""
        if self.hardware.world.size > 1:
            students = nn.ModuleList(self.networks[name] for name in stage.trains)
            parameters = [p for p in (*students.parameters(), *self.method.parameters()) if p.requires_grad]
            for parameter in (p for p in parameters if p.grad is None):  # another rank may have a gradient for it
                parameter.grad = torch.zeros_like(parameter)
            self.hardware.world.all_reduce_mean(
                [*(p.grad for p in parameters if p.grad is not None), *students.buffers()]
            )

    def _forward_students(self, views: Mapping[str, View]) -> Outputs:
        outputs: dict[str, list[Tensor]] = {}
        for name, network in self.networks.items():
            if network_views := {key: view for key, view in views.items() if view.network == name}:
                batch_sizes = [len(view.images) for view in network_views.values()]
                logits_per_scale = network(
                    torch.cat([view.images for view in network_views.values()]),
                    _combine_perturbations([view.on_features for view in network_views.values()], batch_sizes),
                    _combine_perturbations([view.on_heads for view in network_views.values()], batch_sizes),
                )
                outputs |= dict(zip(network_views, _split_by_view(logits_per_scale, batch_sizes), strict=True))
        return outputs


def _split_by_view(maps: list[Tensor], batch_sizes: list[int]) -> list[list[Tensor]]:
    return [list(view_maps) for view_maps in zip(*(x.split(batch_sizes) for x in maps), strict=True)]


def _combine_perturbations(perturbations: list[Perturbation | None], batch_sizes: list[int]) -> Perturbation | None:
    """Return a perturbation of the concatenated batch that applies `perturbations[i]` to the scans of view i."""

    def apply_perturbations(maps: list[Tensor]) -> list[Tensor]:
        maps_per_view = [
            view_maps if perturbation is None else perturbation(view_maps)
            for perturbation, view_maps in zip(perturbations, _split_by_view(maps, batch_sizes), strict=True)
        ]
        return [torch.cat(scale_maps) for scale_maps in zip(*maps_per_view, strict=True)]

    return apply_perturbations if any(perturbations) else None
