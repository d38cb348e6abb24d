"""The bidirectional mapping between mask values and class indices."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, count
from pathlib import Path

import numpy as np
from PIL import Image

from octseg.configs.options import Options
from octseg.core.data.codes import COLOR_OFFSET, NO_LABEL, MaskValue, hash_class_name, to_code, to_rgb, to_value
from octseg.core.data.description import DatasetDescription
from octseg.core.data.labels.masks import Mask
from octseg.core.data.scans.pixels import Uint8Array
from octseg.errors import OctsegError, join_truncated

IGNORE = 255
"""The class index of pixels that are excluded from all losses and metrics."""


class ClassMap(Options):
    names: tuple[str, ...]
    """Class 0 is the background."""
    values: tuple[tuple[MaskValue, ...], ...]
    """The mask values of each class. Predictions are written with the first value."""
    ignore: tuple[MaskValue, ...] = ()
    palette: tuple[int, ...] = ()
    """The palette index of each class, if the masks are palette images."""

    def __len__(self) -> int:
        return len(self.names)

    @property
    def index_by_code(self) -> Mapping[int, int]:
        """The class index of each mask code, including the hashes of the class names."""
        return _build_index_by_code(self, False)

    def get_index_by_code(self, in_volume: bool) -> Mapping[int, int]:
        """Return `index_by_code`, extended by `volume_values` if `in_volume`: a label volume cannot store colors."""
        return _build_index_by_code(self, in_volume)

    @property
    def volume_values(self) -> tuple[int, ...]:
        """The value of each class in predicted volumes.

        This is the integer mask value. Color classes use their palette indices, or else unused integers.
        """
        integer_values = [next((value for value in values if isinstance(value, int)), None) for values in self.values]
        used_values = {*chain(*self.values, self.ignore)}
        if self.palette and None in integer_values:
            has_conflict = any(
                index != value and index in used_values
                for value, index in zip(integer_values, self.palette, strict=True)
            )
            if not has_conflict:
                return self.palette
        unused_values = (value for value in count() if value not in used_values)
        return tuple(next(unused_values) if value is None else value for value in integer_values)

    def to_class_indices(self, mask: Mask, path: Path) -> Uint8Array:
        """Return the class index of each pixel of `mask`. `path` is used in error messages."""
        self.reject_unknown_codes(path, mask.counts, mask.names, mask.in_volume)
        index_by_code = self.get_index_by_code(mask.in_volume)
        if mask.codes.dtype == np.uint8:
            lookup_table = [index_by_code.get(mask.code_by_value.get(value, value), 0) for value in range(256)]
            return np.array(lookup_table, np.uint8).take(mask.codes)
        present_codes = sorted(mask.counts)
        lookup_table = [index_by_code[code] for code in present_codes]
        return np.array(lookup_table, np.uint8).take(np.searchsorted(present_codes, mask.codes))

    def reject_unknown_codes(
        self, path: Path, counts: Mapping[int, int], names: Mapping[int, str], in_volume: bool
    ) -> None:
        if unknown_codes := sorted(counts.keys() - self.get_index_by_code(in_volume).keys()):
            unknown_values = join_truncated(
                repr(names[code]) if code in names else to_value(code) for code in unknown_codes
            )
            valid_values = self.names if names else chain(*self.values, self.ignore)
            raise OctsegError(
                f"{path} contains {unknown_values}, but the valid values are {join_truncated(valid_values, 16)}. "
                "Fix the mask, or list the value under [classes] or ignore in dataset.toml."
            )

    def render_mask(self, labels: Uint8Array) -> Image.Image:
        """Encode the class indices in `labels` as an image with the values or colors of the training masks."""
        codes = [to_code(values[0]) for values in self.values]
        if self.palette:
            image = Image.fromarray(np.array(self.palette, np.uint8).take(labels))
            colors = np.zeros((256, 3), np.uint8)
            colors[list(self.palette)] = [to_rgb(code) for code in codes]
            image.putpalette(colors.tobytes())
            return image
        if max(codes) >= COLOR_OFFSET:
            return Image.fromarray(np.array([to_rgb(code) for code in codes], np.uint8).take(labels, axis=0))
        if not 0 <= min(codes) <= max(codes) < 2**16:
            raise OctsegError(
                f"A mask image cannot store the class values {join_truncated(codes)}: its range is 0 to 65535. "
                "Predict on volumes."
            )
        return Image.fromarray(np.array(codes, np.uint8 if max(codes) < 256 else np.uint16).take(labels))

    def get_class_indices(self, names: Sequence[str], description: DatasetDescription) -> list[int]:
        """Return the class index of each of `names`, matched by its value in `description`, or else by name."""
        declared = description.classes
        codes = {name: to_code(declared[name][0]) if name in declared else hash_class_name(name) for name in names}
        if unknown := [name for name, code in codes.items() if not 0 < self.index_by_code.get(code, IGNORE) < IGNORE]:
            mismatch = (
                f"the layers {join_truncated(unknown)}, but the classes are {join_truncated(self.names[1:], 16)}."
            )
            if description.layers:
                raise OctsegError(f"dataset.toml lists {mismatch}")
            raise OctsegError(
                f"The labels' boundaries define {mismatch} Complete or remove any boundary that is empty throughout, "
                "or list the layers to use in dataset.toml."
            )
        return [self.index_by_code[code] for code in codes.values()]

    def adapt_to_dataset(self, description: DatasetDescription) -> ClassMap:
        """Return these classes with the mask values of the dataset that `description` describes.

        Classes are matched by name if both sides declare names, and otherwise by value.
        """
        if not description.classes or self.names == generate_class_names([values[0] for values in self.values]):
            return self.model_copy(update={"ignore": self.ignore + description.ignore})
        (_, background_values), *foreground_classes = description.classes.items()
        values_by_name = {name.casefold(): values for name, values in foreground_classes}
        expected_names = [name.casefold() for name in self.names[1:]]
        if values_by_name.keys() != set(expected_names):
            dataset_names, model_names = ", ".join(description.classes), ", ".join(self.names)
            raise OctsegError(f"dataset.toml declares the classes {dataset_names}, but the model has {model_names}.")
        values = background_values, *(values_by_name[name] for name in expected_names)
        return ClassMap(names=self.names, values=values, ignore=description.ignore)


@lru_cache(maxsize=16)
def _build_index_by_code(classes: ClassMap, in_volume: bool) -> Mapping[int, int]:
    """Map codes to class indices. In increasing precedence: name hashes, `volume_values`, `values`, `ignore`."""
    index_by_code = {NO_LABEL: IGNORE} | {hash_class_name(name): index for index, name in enumerate(classes.names)}
    if in_volume:
        index_by_code |= {0: 0} | {value: index for index, value in enumerate(classes.volume_values)}
    index_by_code |= {to_code(value): index for index, values in enumerate(classes.values) for value in values}
    return index_by_code | {to_code(value): IGNORE for value in classes.ignore}


def generate_class_names(values: Sequence[MaskValue]) -> tuple[str, ...]:
    """Return a default class name for each of the mask `values`, for use when `dataset.toml` declares none."""
    return "background", *(f"class {value}" for value in values[1:])
