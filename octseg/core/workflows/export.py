"""`export`: write a run's model as one ONNX file that maps scans to masks."""

import logging
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from octseg.core.inference.model import load
from octseg.core.inference.onnx_graph import EXCLUDED_FEATURES, convert_to_onnx, measure_agreement
from octseg.core.runtime.storage import PathLike, require_absent, write_atomically
from octseg.errors import OctsegError

log = logging.getLogger("octseg")


@dataclass(frozen=True)
class Exported:
    path: Path
    agreement: float
    """The fraction of a synthetic scan's pixels on which onnxruntime and `predict` give the same class."""
    left_out: str = EXCLUDED_FEATURES
    """The features of `predict` that the ONNX graph does not include."""


def export(run: PathLike, out: PathLike, *, overwrite: bool = False) -> Exported:
    """Write the model of `run` to the ONNX file `out`.

    The graph takes (N, 1, H, W) float32 scans of any value range, and returns (N, H, W) masks and the logits.
    """
    path = Path(out).expanduser()
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise OctsegError(f"--out must name a file that ends in .onnx, not {path}.")
    require_absent([path], overwrite)
    if not (find_spec("onnxscript") and find_spec("onnxruntime")):
        raise OctsegError(
            "Exporting needs the 'onnx' extra. Repeat octseg's install command with that extra, as in '.[onnx]'."
        )
    model = load(run, "cpu")
    model.network.hardware = replace(model.network.hardware, bfloat16=False)
    serialized_graph = convert_to_onnx(model)
    agreement = measure_agreement(serialized_graph, model)
    require_absent([path], overwrite)  # another process may have created it meanwhile
    with write_atomically(path) as partial_path:
        partial_path.write_bytes(serialized_graph)
    if agreement < 0.999:
        log.warning("onnxruntime and predict agree on only %.2f%% of a synthetic scan's pixels.", 100 * agreement)
    return Exported(path, agreement)
