"""Validate what plugins declare and return. Invalid values would otherwise fail inside the trainer, or silently."""

from collections.abc import Collection, Mapping

from torch import Tensor

from octseg.core.method.method import Method
from octseg.core.method.types import Loss, Source, Target, Uncertainty, View, Views
from octseg.errors import OctsegError


def require_valid_name(name: str, valid_names: Collection[str], context: str) -> None:
    if name not in valid_names:
        raise OctsegError(f"{context} refers to the unknown name '{name}'. Valid names: {', '.join(valid_names)}.")


def check_stages(method: Method) -> None:
    for stage in method.stages:
        context = f"The stage '{stage.name}' of {type(method).__name__}"
        if isinstance(stage.trains, str):
            raise OctsegError(f"{context} needs a tuple as `trains`: ('{stage.trains}',).")
        for name in (*stage.trains, *stage.copies.keys(), *stage.copies.values()):
            require_valid_name(name, method.networks, context)


def check_views(method: Method, views: object) -> None:
    context = f"{type(method).__name__}.views"
    if not (
        isinstance(views, Views) and _is_mapping_of(views.students, View) and _is_mapping_of(views.sources, Source)
    ):
        raise OctsegError(f"{context} must return Views({{name: View(...)}}, {{name: Source(...)}}).")
    for name, view in views.students.items():
        require_valid_name(view.network, method.networks, f"The view '{name}' of {context}")
    for name, source in views.sources.items():
        if source.view:
            require_valid_name(source.view, views.students, f"The source '{name}' of {context}")


def check_target(target: object) -> None:
    if not isinstance(target, Target):
        raise OctsegError(f"The 'consistency_target' hook must return a Target, not a {type(target).__name__}.")


def check_uncertainty(uncertainty: object) -> None:
    if not (isinstance(uncertainty, Uncertainty) and uncertainty.value.ndim == 3):
        raise OctsegError("The 'uncertainty' hook must return Uncertainty(value, bound), with an (N, H, W) value.")


def check_loss(loss: object) -> None:
    if not (isinstance(loss, Loss) and isinstance(loss.terms, Mapping) and loss.terms):
        raise OctsegError("The 'loss' hook must return Loss({name: term}).")
    for name, term in [*loss.terms.items(), *([] if loss.kept is None else [("kept", loss.kept)])]:
        if not (isinstance(term, Tensor) and term.numel() == 1):
            raise OctsegError(f"The 'loss' hook must return '{name}' as a scalar tensor.")


def _is_mapping_of(candidate: object, value_type: type) -> bool:
    return isinstance(candidate, Mapping) and all(isinstance(value, value_type) for value in candidate.values())
