"""Parsing and normalization of file and directory names."""

import re
import unicodedata

from octseg.core.data.entries import SPLITS

type Stem = tuple[str, ...]
"""The components of a relative path, without the file suffix."""
MASK_AFFIX = r"masks?|labels?|seg(?:mentation)?|gt|annotation|reference|roiset|surfaces|boundaries"
IMAGE_AFFIX = r"images?|img|scan|oct"


def fold_name(name: str) -> str:
    """Return a comparison key for `name` that ignores case and Unicode normalization form."""
    return unicodedata.normalize("NFC", name).casefold()


def strip_affix(stem: Stem, pattern: str) -> Stem:
    """Remove the affix `pattern` from the last component: `x_mask` and `mask_x` become `x`, `mask` becomes empty."""
    return *stem[:-1], re.sub(rf"(?i)(^|[ _.-])({pattern})$|^({pattern})[ _.-]", "", stem[-1], count=1)


def is_mask_name(name: str) -> bool:
    return bool(re.search(rf"(?i)(^|[ _.-])({MASK_AFFIX})[0-9]*($|[ _.-])", name))


def parse_split_name(directory_name: str) -> str | None:
    """Return the split that a `directory_name` such as `Training` or `test_set` denotes, or None."""
    return SPLITS.get(re.sub(r"[ _-]?(data)?[ _-]?(sets?)?$", "", directory_name.lower()))


def is_unlabeled_name(directory_name: str) -> bool:
    return directory_name.lower() in ("unlabeled", "unlabelled")
