"""The output directory of `suggest`: scans, draft masks to correct, and a manifest that adds them to the dataset."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import tomli_w
from PIL import Image

from octseg.core.data.entries import Entry
from octseg.core.data.index.dataset_index import DatasetIndex
from octseg.core.data.index.pairing import UNCERTAINTY_DIRECTORY
from octseg.core.data.index.patients import HEADER_ID_PREFIX
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.scans.pixels import Uint8Array, to_uint8
from octseg.core.inference.model import Model, Prediction
from octseg.core.inference.prediction_writer import quantize_uncertainty
from octseg.core.runtime.storage import write_atomically, write_csv, write_text
from octseg.errors import OctsegError


@dataclass(frozen=True)
class Suggestion:
    entry: Entry
    uncertainty: float
    """The mean over the scan's pixels, as a fraction of the estimator's upper bound."""
    novelty: float


def validate_output_directory(output_directory: Path, data_path: Path) -> None:
    """Raise unless `output_directory` is absent or empty, and outside `data_path`.

    Drafts are never overwritten, because they may contain manual corrections.
    """
    if output_directory.exists() and (not output_directory.is_dir() or any(output_directory.iterdir())):
        raise OctsegError(f"{output_directory} is not empty, and may contain corrected drafts. Choose another --out.")
    if data_path.is_dir() and output_directory.resolve().is_relative_to(data_path.resolve()):
        raise OctsegError(
            f"--out {output_directory} is inside the data directory {data_path}, so drafts could be read as data. "
            "Choose another --out."
        )


def write_drafts(
    suggestions: Sequence[Suggestion],
    dataset_index: DatasetIndex,
    held_out_splits: Mapping[Path, str],
    model: Model,
    estimator_name: str,
    output_directory: Path,
) -> Path:
    """Write the drafts and return the path of the manifest, in which images keep their `held_out_splits`."""
    classes = model.classes.adapt_to_dataset(dataset_index.file_index.dataset_description)
    by_file_name = {
        _format_file_name(rank, suggestion.entry): suggestion for rank, suggestion in enumerate(suggestions, 1)
    }
    for (file_name, scan), prediction in model.segment(_read_keyed_scans(by_file_name, dataset_index), estimator_name):
        _write_images(output_directory, file_name, scan, prediction, classes)
    write_csv(output_directory / "suggestions.csv", _build_ranking_rows(by_file_name))
    write_text(output_directory / "dataset.toml", _format_dataset_description(dataset_index, classes))
    drafts = [
        replace(suggestion.entry, mask=output_directory / "masks" / file_name, is_single_bscan=True)
        for file_name, suggestion in by_file_name.items()
    ]
    manifest_path = output_directory / "data.csv"
    write_csv(manifest_path, _build_manifest_rows(dataset_index, drafts, held_out_splits, output_directory))
    return manifest_path


def _format_file_name(rank: int, entry: Entry) -> str:
    stem = re.sub(r"[^\w.-]+", "-", entry.image.stem[:80])
    is_in_volume = entry.name.endswith(f"#{entry.bscan}")
    return f"{rank:03}-{stem}-{entry.bscan}.png" if is_in_volume else f"{rank:03}-{stem}.png"


def _read_keyed_scans(
    by_file_name: Mapping[str, Suggestion], dataset_index: DatasetIndex
) -> Iterator[tuple[tuple[str, Uint8Array], Uint8Array]]:
    """Yield (key, scan) pairs for `Model.segment`. The key is (file name, scan), since the scan is written too."""
    for file_name, suggestion in by_file_name.items():
        entry = suggestion.entry
        scan = to_uint8(dataset_index.file_index.files.read_scans(entry.image)[0].pixels[entry.bscan])
        yield (file_name, scan), scan


def _write_images(
    output_directory: Path, file_name: str, scan: Uint8Array, prediction: Prediction, classes: ClassMap
) -> None:
    assert prediction.uncertainty is not None
    images = {
        "images": Image.fromarray(scan),
        "masks": classes.render_mask(prediction.labels),
        UNCERTAINTY_DIRECTORY: Image.fromarray(quantize_uncertainty(prediction.uncertainty)),
    }
    for subdirectory, image in images.items():
        with write_atomically(output_directory / subdirectory / file_name, durable=False) as partial_path:
            image.save(partial_path, "PNG")


def _build_ranking_rows(by_file_name: Mapping[str, Suggestion]) -> list[dict[str, object]]:
    return [
        {
            "rank": rank,
            "draft": f"masks/{file_name}",
            "scan": f"./{suggestion.entry.name}",
            "uncertainty": round(suggestion.uncertainty, 6),
            "novelty": round(suggestion.novelty, 4),
        }
        for rank, (file_name, suggestion) in enumerate(by_file_name.items(), 1)
    ]


def _format_dataset_description(dataset_index: DatasetIndex, draft_classes: ClassMap) -> str:
    """Return the text of `dataset.toml`. If it declares no classes, add `draft_classes` and those of existing masks."""
    description = dataset_index.file_index.dataset_description.model_dump(mode="json", exclude_defaults=True)
    if not description.get("classes"):
        description["classes"] = {
            name: list(values)
            for classes in (draft_classes, dataset_index.classes)
            if classes
            for name, values in zip(classes.names, classes.values, strict=True)
        }
    return tomli_w.dumps(description)


def _build_manifest_rows(
    dataset_index: DatasetIndex, drafts: Sequence[Entry], held_out_splits: Mapping[Path, str], output_directory: Path
) -> list[dict[str, object]]:
    """Return the dataset's existing rows and one row per draft. Drafts supersede a device's stored boundaries."""
    patient_by_image = {entry.image: entry.patient for entry in dataset_index.entries}
    drafted_bscans = {(draft.image, draft.bscan) for draft in drafts}
    drafted_images = {draft.image for draft in drafts}
    masks = dataset_index.masks.values()
    superseded_entries = {mask.entry for mask in masks if (mask.entry.image, mask.bscan) in drafted_bscans}
    labeled_entries = {mask.entry for mask in masks} - superseded_entries
    retained_entries = [
        entry
        for entry in dataset_index.file_index.entries
        if entry.image not in drafted_images or entry in labeled_entries
    ]
    base_directory = output_directory.resolve()

    def to_relative_path(path: Path | None) -> str:
        return Path(os.path.relpath(path.parent.resolve() / path.name, base_directory)).as_posix() if path else ""

    return [
        {
            "image": to_relative_path(entry.image),
            "mask": to_relative_path(entry.mask),
            "patient": (patient_by_image[entry.image] or "").replace(HEADER_ID_PREFIX, "header "),
            "split": entry.split or held_out_splits.get(entry.image),
            "bscan": entry.bscan if entry.is_single_bscan else None,
        }
        for entry in (*retained_entries, *drafts)
    ]
