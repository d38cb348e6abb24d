"""The classes and layers that mask values encode. `predict` stores this schema in the metadata of each mask."""

import json
from contextlib import suppress
from pathlib import Path

from PIL import Image

from octseg.configs.options import Options
from octseg.core.data.labels.classes import ClassMap
from octseg.core.data.scans.images import METADATA_KEY


class LabelSchema(Options):
    classes: ClassMap
    layers: tuple[int, ...] = ()
    """Class indices, top to bottom. The other classes are lesions."""


def read_label_schema(path: Path) -> LabelSchema | None:
    """Return the schema in the header of the predicted mask at `path`, or None for any other file.

    A corrupt file also returns None, and is rejected when its pixels are read.
    """
    with suppress(Exception):
        if path.suffix.lower() == ".png":
            with Image.open(path, formats=["PNG"]) as image:
                return _parse_label_schema(image.info[METADATA_KEY])
        if path.name.lower().endswith((".nii", ".nii.gz")):
            import nibabel

            return _parse_label_schema(nibabel.load(path).header.extensions[0].get_content())
    return None


def _parse_label_schema(metadata: str | bytes) -> LabelSchema:
    return LabelSchema.model_validate(json.loads(metadata)["legend"])
