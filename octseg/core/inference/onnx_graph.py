"""The ONNX graph for `export`, which maps scans to masks."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from octseg.core.data.phantom import generate_phantom
from octseg.core.data.scans.limits import MAX_PIXELS
from octseg.core.inference.layers import find_best_path
from octseg.core.inference.model import Model, ModelCard
from octseg.errors import OctsegError, first_line

log = logging.getLogger("octseg")
FORMAT = 1
EXCLUDED_FEATURES = "reading files, converting color to gray, missing values, uncertainty, and sub-pixel boundaries"


class _Graph(nn.Module):
    """`Model.segment` in operators that ONNX supports. Only the network's input size is static."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.network, self.model, self.values = model.network, model, torch.tensor(model.classes.volume_values).int()

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        card = self.model.card
        logits = self.model.compute_logits(
            preprocess_images(image, card.scan_size).float() / 255, lambda x: self.network(x)[0]
        )
        native_logits = functional.interpolate(logits, image.shape[2:], mode="bilinear", align_corners=False)
        if card.layers:
            labels = find_best_path(native_logits.permute(0, 3, 1, 2), card.layers, _compute_cumulative_max).mT
        else:
            labels = native_logits.argmax(1)
        return self.values[labels], logits


def convert_to_onnx(model: Model) -> bytes:
    dynamic_axes = {0: torch.export.Dim("batch"), 2: torch.export.Dim("height"), 3: torch.export.Dim("width")}
    example_input = torch.rand(2, 1, model.card.size[0] + 7, model.card.size[1] + 11, generator=torch.Generator())
    try:
        with _suppress_exporter_warnings():
            program = torch.onnx.export(
                _Graph(model).eval(),
                (example_input,),
                input_names=["image"],
                output_names=["mask", "logits"],
                dynamic_shapes=[dynamic_axes],
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = first_line(error.__cause__ or error)
        raise OctsegError(f"The backbone '{model.card.backbone.name}' cannot be exported: {reason}") from error
    assert program
    proto = program.model_proto
    for element in (proto.graph, *proto.graph.node, *proto.graph.value_info):
        element.ClearField("metadata_props")  # contains stack traces with local file paths
    for key, value in _build_metadata(model.card).items():
        proto.metadata_props.add(key=key, value=json.dumps(value))
    return proto.SerializeToString()


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    exporter_logger = logging.getLogger("torch.onnx")
    previous_level = exporter_logger.level
    exporter_logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        exporter_logger.setLevel(previous_level)


def _build_metadata(card: ModelCard) -> dict[str, object]:
    return {
        "format": FORMAT,
        "classes": card.classes.names,
        "values": card.classes.volume_values,
        "layers": [card.classes.names[class_index] for class_index in card.layers.layers] if card.layers else [],
        "left_out": EXCLUDED_FEATURES,
    }


def measure_agreement(serialized_graph: bytes, model: Model) -> float:
    """Return the fraction of a phantom's pixels on which `serialized_graph` and `model` predict the same class."""
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    scan = generate_phantom(np.random.default_rng(0)).pixels
    session = onnxruntime.InferenceSession(serialized_graph, providers=["CPUExecutionProvider"])
    [(_, prediction)] = model.segment([(0, scan)])
    [mask] = session.run(["mask"], {"image": scan[None, None].astype(np.float32)})
    return float((mask[0] == np.take(model.classes.volume_values, prediction.labels)).mean())


def preprocess_images(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Reproduce `to_uint8` and `resize_scan` bit-exactly for (N, 1, H, W) `images`, which requires float64."""
    minimum, maximum = images.amin((2, 3), keepdim=True).double(), images.amax((2, 3), keepdim=True).double()
    value_range = maximum - minimum + (maximum == minimum)
    pixels = ((images.double() - minimum) * 255 / value_range + 0.501).floor()
    pixels = (pixels @ _build_resampling_matrix(images.shape[3], size[1]).T + 0.5).floor()
    return (_build_resampling_matrix(images.shape[2], size[0]) @ pixels + 0.5).floor()


def _build_resampling_matrix(source_length: int, target_length: int) -> Tensor:
    """Return the (target_length, source_length) weights of Pillow's bilinear filter.

    Its support widens when downsampling, and its weights are fixed-point numbers with 22 fractional bits.
    """
    source_centers = torch.arange(source_length).double() + 0.5
    scale = (source_centers[-1] + 0.5) / target_length
    target_centers = (torch.arange(target_length)[:, None].double() + 0.5) * scale
    weights = (1 - (source_centers - target_centers).abs() / scale.clamp(min=1)).clamp(min=0)
    return (weights / weights.sum(1, keepdim=True) * 2**22 + 0.5).floor() / 2**22


def _compute_cumulative_max(values: Tensor) -> Tensor:
    """Emulate `cummax(-1)`, which ONNX lacks, by doubling the window until it covers the maximum scan height."""
    rows = torch.arange(values.shape[-1])
    for exponent in range(MAX_PIXELS.bit_length() // 2 + 1):
        values = torch.maximum(values, values.index_select(-1, (rows - 2**exponent).clamp(min=0)))
    return values
