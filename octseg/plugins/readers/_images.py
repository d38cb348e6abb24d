"""Conversion of Pillow images to scan pixels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def to_grayscale(image: Image.Image) -> NDArray[Any]:
    """Return the (depth, A-scan) pixels of `image`. A grayscale image keeps its bit depth."""
    is_grayscale = image.mode in ("L", "F") or image.mode.startswith("I")
    return np.asarray(image if is_grayscale else image.convert("L"))
