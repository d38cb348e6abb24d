"""Plot a layer's thickness profile along a circle scan."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from octseg.core.data.scans.scan import Acquisition
from octseg.core.measurement.extents import Extent
from octseg.core.measurement.regions import SECTOR_EDGES, Region
from octseg.core.measurement.table import Measurement, get_unit
from octseg.core.plotting.colors import COLORS
from octseg.core.runtime.storage import write_atomically


def draw_profile(
    path: Path, extent: Extent, acquisition: Acquisition, sectors: Sequence[Region], rows: Sequence[Measurement]
) -> None:
    """Write a PNG of `extent.thickness` against the angle, with the mean of each of `sectors` taken from `rows`."""
    unit, width = get_unit(acquisition.spacing[1]), extent.thickness.shape[1]
    means = {row.region: row.value for row in rows if (row.class_name, row.measure) == (extent.name, "mean_thickness")}
    figure = Figure((9, 3.6), 100)
    axes = figure.add_axes((0.08, 0.14, 0.89, 0.76))
    axes.plot((np.arange(width) + 0.5) * 360 / width, extent.thickness[0] * unit.factor, color=COLORS[4])
    for sector, (start, end) in zip([*sectors, sectors[0]], pairwise([0, *SECTOR_EDGES[1:], 360]), strict=True):
        label = sector.name.replace("_", "\n" if acquisition.eye else " ")
        axes.text((start + end) / 2, 0.03, label, ha="center", size=9, transform=axes.get_xaxis_transform())
        if (mean := means[sector.name]) is not None:
            axes.hlines(mean, start, end, COLORS[6], "dashed")
    mean_text = "unknown" if means["all"] is None else f"{means['all']:.1f} {unit.name}"
    title = f"{rows[0].scan[-40:]} {acquisition.eye or ''}: {extent.name[:30]}, mean {mean_text} (dashed: sector means)"
    axes.set_title(title.encode(errors="replace").decode(), size=11, parse_math=False)
    axes.set(xlim=(0, 360), ylim=(0, None), xticks=[0, *SECTOR_EDGES[1:], 360])
    axes.set(xlabel="Degrees from the start of the circle", ylabel=f"Thickness ({unit.name})")
    axes.grid(axis="x", alpha=0.4)
    with write_atomically(path, durable=False) as partial_path, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(partial_path, format="png")
