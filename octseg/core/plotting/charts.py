"""The layout of line charts, which the report template renders as SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from octseg.core.plotting.colors import get_color

MAX_POINTS = 200
DEFAULT_COLOR, GRAY = "#1a1a1a", "#767676"
DASH_PATTERNS = ("none", "7 3", "2 3")
MARGIN_LEFT, MARGIN_RIGHT, MARGIN_TOP, MARGIN_BOTTOM = 52, 18, 18, 42
"""Margins around the plot area, in SVG units."""


@dataclass(frozen=True)
class Line:
    name: str
    x: ArrayLike
    y: ArrayLike
    color: str = DEFAULT_COLOR
    dash_pattern: str = DASH_PATTERNS[0]


@dataclass(frozen=True)
class Axis:
    title: str
    start: float = 0.0
    stop: float = 1.0
    is_percentage: bool = False

    def compute_ticks(self, max_intervals: int) -> dict[float, str]:
        """Return the tick labels by value. The step is 1, 2 or 5 times a power of 10."""
        min_step = abs(self.stop - self.start) / max_intervals
        candidate_steps = 10.0 ** math.floor(math.log10(min_step)) * np.array([1, 2, 5, 10])
        step = next(candidate for candidate in candidate_steps if candidate >= min_step * 0.999)
        first, last = sorted((self.start / step, self.stop / step))
        values = step * np.arange(math.ceil(first - 1e-9), math.floor(last + 1e-9) + 1)
        return {value: f"{value:.0%}" if self.is_percentage else f"{value:,.8g}" for value in values.tolist()}

    def to_svg_coordinates(self, values: ArrayLike, svg_start: float, svg_stop: float) -> list[float]:
        """Map `values` linearly from the axis range to the range from `svg_start` to `svg_stop`."""
        fractions = (np.atleast_1d(values) - self.start) / (self.stop - self.start)
        return (svg_start + fractions * (svg_stop - svg_start)).round(1).tolist()


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: Sequence[Line]
    marker: tuple[float, str] | None = None
    """The x value and the label of a vertical line."""
    width: int = 500
    height: int = 290

    @property
    def plot_bounds(self) -> tuple[int, int, int, int]:
        """The left, right, top and bottom edges of the plot area."""
        return MARGIN_LEFT, self.width - MARGIN_RIGHT, MARGIN_TOP, self.height - MARGIN_BOTTOM

    def to_svg_x(self, values: ArrayLike) -> list[float]:
        return self.x.to_svg_coordinates(values, MARGIN_LEFT, self.width - MARGIN_RIGHT)

    def to_svg_y(self, values: ArrayLike) -> list[float]:
        return self.y.to_svg_coordinates(values, self.height - MARGIN_BOTTOM, MARGIN_TOP)

    def to_svg_points(self, line: Line) -> list[tuple[float, float]]:
        """Return the finite points of `line`, downsampled to at most `MAX_POINTS` by averaging adjacent points."""
        points = np.array([line.x, line.y], float)
        points = points[:, np.isfinite(points).all(0)]
        if (point_count := points.shape[1]) > MAX_POINTS:
            # The first and last bins contain one point each, which preserves the endpoints.
            bin_starts = np.r_[0, np.linspace(1, point_count - 1, MAX_POINTS - 1).astype(int)]
            points = np.add.reduceat(points, bin_starts, 1) / np.diff(bin_starts, append=point_count)
        return list(zip(self.to_svg_x(points[0]), self.to_svg_y(points[1]), strict=True))


def get_line_style(index: int) -> tuple[str, str]:
    """Return the color and dash pattern of line `index`. The pattern distinguishes lines of similar color."""
    return get_color(index), DASH_PATTERNS[index % len(DASH_PATTERNS)]
