"""The optimizer of one stage."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from octseg.configs.settings import OptimizerSettings
from octseg.core.networks.network import Network


class Optimizer(torch.optim.AdamW):
    """Fused AdamW. On CUDA, the learning rates are device tensors, so that a CUDA graph follows the schedule."""

    def __init__(
        self, networks: list[Network], extra_parameters: Iterable[nn.Parameter], settings: OptimizerSettings
    ) -> None:
        device = networks[0].hardware.device
        parameters_by_factor = {1.0: list(extra_parameters)}
        for network in networks:
            factors = {"encoder": network.backbone.encoder_rate, "heads": settings.head_rate}
            for name, parameter in network.backbone.named_parameters():
                factor = factors.get(name.partition(".")[0], network.backbone.decoder_rate)
                parameters_by_factor.setdefault(factor, []).append(parameter)
        is_cuda = device.type == "cuda"
        groups = [
            {"params": parameters, "factor": factor, "lr": torch.zeros((), device=device) if is_cuda else 0.0}
            for factor, parameters in parameters_by_factor.items()
            if parameters
        ]
        super().__init__(groups, weight_decay=settings.weight_decay, fused=True, capturable=is_cuda)
        self._warned_capturable_if_run_uncaptured = True  # suppresses the warning: warmup steps always run uncaptured

    @property
    def all_parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def set_learning_rate(self, learning_rate: float) -> None:
        for group in self.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(learning_rate * group["factor"])
            else:
                group["lr"] = learning_rate * group["factor"]

    def get_moments(self) -> dict[str, Tensor]:
        return {
            f"{index}.{key}": value
            for index, parameter in enumerate(self.all_parameters)
            for key, value in self.state.get(parameter, {}).items()
        }

    def load_moments(self, moments: Mapping[str, Tensor]) -> None:
        """Load `moments`, each in its parameter's memory format, which the fused kernel assumes without checking."""
        parameters = self.all_parameters
        for name, value in moments.items():
            index, key = name.split(".")
            parameter = parameters[int(index)]
            destination = torch.empty((), device=parameter.device) if key == "step" else torch.empty_like(parameter)
            self.state[parameter][key] = destination.copy_(value)
