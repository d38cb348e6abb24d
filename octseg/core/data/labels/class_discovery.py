"""Infer the classes from mask values, and report values that are ambiguous."""

import json
import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from octseg.core.data.codes import COLOR_OFFSET, MAX_CLASSES, NO_LABEL, MaskValue, to_code, to_value
from octseg.core.data.description import DatasetDescription
from octseg.core.data.labels.classes import ClassMap, generate_class_names
from octseg.core.data.labels.statistics import MaskStatistics, format_value_count_error
from octseg.errors import OctsegError, join_truncated

log = logging.getLogger("octseg")


def find_classes(masks: Sequence[MaskStatistics], description: DatasetDescription) -> ClassMap:
    """Return the classes that `description` declares, or else one class per distinct name or value in `masks`.

    Raises `OctsegError` if the values have more than one plausible interpretation.
    """
    image_masks = [mask for mask in masks if not mask.in_volume]
    if description.classes:
        names, values = tuple(description.classes), tuple(description.classes.values())
    elif annotation_names := _collect_annotation_names(masks, description):
        names = ("background", *annotation_names)
        values = tuple((class_index,) for class_index in range(len(annotation_names) + 1))
    else:
        has_colors = any(max(mask.counts) >= COLOR_OFFSET for mask in image_masks)
        codes = _infer_class_codes(image_masks if has_colors else masks, description)
        names = generate_class_names([to_value(code) for code in codes])
        values = tuple((to_value(code),) for code in codes)
        if has_colors and len(codes) > 2 and (volume_paths := [mask.path for mask in masks if mask.in_volume]):
            proposed_classes = ClassMap(names=names, values=values, palette=_find_common_palette(image_masks, codes))
            raise OctsegError(_format_color_volume_error(proposed_classes, volume_paths[0]))
    _check_smoothed_masks(masks, len(names))
    palette = _find_common_palette(image_masks, [to_code(class_values[0]) for class_values in values])
    return ClassMap(names=names, values=values, ignore=description.ignore, palette=palette)


def _check_smoothed_masks(masks: Sequence[MaskStatistics], class_count: int) -> None:
    if smoothed_paths := [mask.path for mask in masks if mask.smoothed]:
        if class_count > 2:
            raise OctsegError(
                f"{smoothed_paths[0]} has soft edges or JPEG artifacts, which can be removed only with two classes. "
                "Export the masks without smoothing, or list every value under [classes] in dataset.toml."
            )
        log.warning(
            "%d masks have soft edges or JPEG artifacts and are thresholded to two values.", len(smoothed_paths)
        )


def _collect_annotation_names(masks: Sequence[MaskStatistics], description: DatasetDescription) -> list[str]:
    """Return the class names from annotation files: layers from top to bottom, then other classes alphabetically."""
    present_codes = {code for mask in masks for code in mask.counts} - {0, NO_LABEL, *description.declared_codes}
    name_by_code = {
        code: name for mask in reversed(masks) for code, name in mask.names.items() if code in present_codes
    }
    path_by_layers = {mask.layers: mask.path for mask in masks if mask.layers}
    if len(path_by_layers) > 1 and not description.layers:
        examples = join_truncated(
            (f"{path} defines {join_truncated(layers, 3)}" for layers, path in path_by_layers.items()), 2, "; "
        )
        raise OctsegError(
            f"The labels have different boundaries, so their classes would overlap: {examples}. "
            'List the layers that are common to all files in dataset.toml, as in layers = ["ILM-BM"].'
        )
    layers = list(dict.fromkeys(name for layer_names in path_by_layers for name in layer_names))
    names = sorted(
        name_by_code.values(), key=lambda name: (layers.index(name) if name in layers else len(layers), name.casefold())
    )
    if len(names) >= MAX_CLASSES:
        raise OctsegError(
            f"The labels have {len(names)} class names ({join_truncated(names)}); the limit is {MAX_CLASSES - 1}."
        )
    if names and (unnamed_codes := sorted(present_codes - name_by_code.keys())):
        example_path = next(mask.path for mask in masks if unnamed_codes[0] in mask.counts)
        setting = _format_inline_table((json.dumps(name), index) for index, name in enumerate(["background", *names]))
        raise OctsegError(
            f"Some labels name their classes ({join_truncated(names)}), and others contain values "
            f"({join_truncated(map(to_value, unnamed_codes))} in {example_path}). "
            f"Map the names to values in dataset.toml. For masks that octseg predicted, use:\n  {setting}"
        )
    return names


def _infer_class_codes(masks: Sequence[MaskStatistics], description: DatasetDescription) -> list[int]:
    """Return one code per class, starting with the background."""
    pixel_counts = _sum_counts(mask.counts for mask in masks)
    codes = sorted(pixel_counts.keys() - {NO_LABEL, *description.declared_codes})
    if len(codes) < 2:
        values = join_truncated(map(to_value, codes or pixel_counts.keys() - {NO_LABEL}))
        raise OctsegError(f"The masks contain only the value {values}, so there is nothing to segment.")
    _reject_ambiguous_values(masks, codes)
    if codes[-1] >= COLOR_OFFSET:
        _reject_mixed_encodings(masks)
        if palette := _find_common_palette(masks, codes):
            codes = [code for _, code in sorted(zip(palette, codes, strict=True))]
        codes = _move_to_front(0 if 0 in codes else max(codes, key=lambda code: pixel_counts[code]), codes)
    _reject_ambiguous_background(masks, codes, pixel_counts)
    return codes


def _sum_counts(counts_per_mask: Iterable[dict[int, int]]) -> Counter[int]:
    total = Counter[int]()
    for counts in counts_per_mask:
        total.update(counts)
    return total


def _move_to_front(first_code: int, codes: list[int]) -> list[int]:
    return [first_code, *(code for code in codes if code != first_code)]


def _reject_ambiguous_values(masks: Sequence[MaskStatistics], codes: list[int]) -> None:
    """Raise if the sorted `codes` may result from smoothing, or one of them may mark unlabeled pixels."""
    edge_only_codes = set(codes[1:]).difference(*(mask.interior_codes for mask in masks))
    if len(codes) > MAX_CLASSES or len(edge_only_codes) > 2:
        example_mask = max(masks, key=lambda mask: len(mask.counts))
        raise OctsegError(format_value_count_error(example_mask.path, len(codes)))
    if codes[0] < 0:
        raise OctsegError(
            f"The masks contain the negative value {codes[0]}. "
            f"If it marks unlabeled pixels, set 'ignore = {codes[0]}' in dataset.toml."
        )
    *lower_codes, max_code = codes
    if max_code in (255, 65535) and 0 < lower_codes[-1] <= 2 * len(lower_codes):
        raise OctsegError(_format_max_value_error(masks, lower_codes, max_code))


def _reject_ambiguous_background(masks: Sequence[MaskStatistics], codes: list[int], pixel_counts: Counter[int]) -> None:
    """Raise if a code other than `codes[0]` covers over 50% of all pixels and 75% of the top and bottom rows."""
    border_counts = _sum_counts(mask.border_counts for mask in masks)
    for code in codes[1:]:
        if pixel_counts[code] > pixel_counts.total() / 2 and border_counts[code] > 0.75 * border_counts.total():
            orders = _move_to_front(code, codes), codes
            settings = {f"{to_value(order[0])} is the background": _format_classes_setting(order) for order in orders}
            observation = f"{to_value(code)} surrounds the other values, as in {masks[0].path}"
            raise OctsegError(_format_ambiguity_error(observation, settings))


def _reject_mixed_encodings(masks: Sequence[MaskStatistics]) -> None:
    color_paths = {mask.path for mask in masks if max(mask.counts) >= COLOR_OFFSET}
    gray_paths = {mask.path for mask in masks if any(0 < code < COLOR_OFFSET for code in mask.counts)}
    if gray_paths and not gray_paths & color_paths:
        raise OctsegError(
            f"Some masks are gray ({min(gray_paths)}) and others colored ({min(color_paths)}), which is ambiguous. "
            "Save them in one encoding, or list the values of each class under [classes] in dataset.toml, "
            'as in fluid = [1, "#ff0000"].'
        )


def _find_common_palette(masks: Sequence[MaskStatistics], codes: list[int]) -> tuple[int, ...]:
    """Return the palette index of each of `codes`, or () unless all `masks` are palette images with equal indices."""
    pairs = {pair for mask in masks for pair in mask.palette.items()}
    indices = dict(pairs)
    is_consistent = (
        masks and all(mask.palette for mask in masks) and len(pairs) == len(indices) == len(set(indices.values()))
    )
    return tuple(indices[code] for code in codes) if is_consistent and indices.keys() >= set(codes) else ()


def _format_max_value_error(masks: Sequence[MaskStatistics], lower_codes: list[int], max_code: int) -> str:
    settings = {
        f"{max_code} is unlabeled": f"ignore = {max_code}",
        f"{max_code} is a separate class": _format_classes_setting([*lower_codes, max_code]),
    }
    if len(lower_codes) == 2:
        merged_setting = _format_classes_setting([lower_codes[0], [lower_codes[1], max_code]])
        settings[f"{lower_codes[1]} and {max_code} are the same class"] = merged_setting
    example_path = next(mask.path for mask in masks if max_code in mask.counts)
    observation = f"The masks contain {join_truncated(lower_codes, 16)} and {max_code} (as in {example_path})"
    return _format_ambiguity_error(observation, settings)


def _format_color_volume_error(classes: ClassMap, volume_path: Path) -> str:
    rows = zip(classes.names, classes.values, classes.volume_values, strict=True)
    setting = _format_inline_table(
        (json.dumps(name), list(dict.fromkeys([*values, volume_value]))) for name, values, volume_value in rows
    )
    return (
        f"The mask images contain colors, but {volume_path} contains integers. Map the colors to integers in "
        f"dataset.toml. For volumes that octseg predicted, use:\n  {setting}"
    )


def _format_classes_setting(codes: Sequence[int | list[int]]) -> str:
    names = ["background", *(f"class{class_index}" for class_index in range(1, len(codes)))]
    values = (code if isinstance(code, list) else to_value(code) for code in codes)
    return _format_inline_table(zip(names, values, strict=True))


def _format_inline_table(classes: Iterable[tuple[str, MaskValue | Sequence[MaskValue]]]) -> str:
    """Return the `classes = {...}` line of `dataset.toml`. `classes` are pairs of TOML key and mask values."""
    pairs = ", ".join(f"{key} = {json.dumps(value)}" for key, value in classes)
    return f"classes = {{ {pairs} }}"


def _format_ambiguity_error(observation: str, settings: dict[str, str]) -> str:
    """Return a message that lists `settings`, which map each interpretation to its `dataset.toml` line."""
    lines = "".join(f"\n  {setting}  # if {interpretation}" for interpretation, setting in settings.items())
    return f"{observation}, which is ambiguous. Add one of these lines to dataset.toml in the data directory:{lines}"
