"""Run-length encoding of masks along A-scans. A mask has about 100 times fewer runs than pixels."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from octseg.core.data.labels.annotation_checks import Shape

type IntArray = NDArray[np.int64]
type CodedBScan = tuple[NDArray[Any], Callable[[NDArray[Any]], NDArray[Any]]]
"""Codes of shape (depth, A-scan), and a function that converts an array of such codes to class indices."""


@dataclass(frozen=True)
class PixelRuns:
    """Contiguous vertical runs of one class, sorted by B-scan, A-scan and depth. Each array has one value per run."""

    shape: Shape
    ascan_indices: IntArray
    """Indices into a flattened (B-scan, A-scan) map."""
    start_rows: IntArray
    lengths: IntArray
    class_indices: IntArray
    uncertainty_sums: IntArray
    """The sum over the run's pixels, each of which has an uncertainty in [0, 255]."""

    def select_runs(self, is_selected: NDArray[np.bool_]) -> PixelRuns:
        indices = np.flatnonzero(is_selected)
        arrays = self.ascan_indices, self.start_rows, self.lengths, self.class_indices, self.uncertainty_sums
        return PixelRuns(self.shape, *(array[indices] for array in arrays))

    def sum_per_ascan(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Sum `values`, one per run, into a map of shape (B-scan, A-scan)."""
        bscan_count, _, width = self.shape
        sums = np.bincount(self.ascan_indices, values, bscan_count * width)
        return sums.astype(np.float64).reshape(bscan_count, width)

    def count_components(self) -> int:
        """Count the 3D connected components. Pixels that touch at a side or a corner are connected."""
        if not (run_count := len(self.ascan_indices)):
            return 0
        from scipy.sparse import coo_array, csgraph

        width, stride = self.shape[2], self.shape[1] + 1
        # The flat offsets include one A-scan of padding between B-scans.
        starts = (self.ascan_indices + self.ascan_indices // width) * stride + self.start_rows
        ends, edges = starts + self.lengths, []
        # Only forward neighbors are needed: the next A-scan, and the three nearest A-scans of the next B-scan.
        for shift in np.array([1, width, width + 1, width + 2]) * stride:
            first_neighbors = ends.searchsorted(starts + shift)
            neighbor_counts = starts.searchsorted(ends + shift, "right") - first_neighbors
            sources = np.repeat(np.arange(run_count), neighbor_counts)
            targets = np.arange(len(sources)) + (first_neighbors + neighbor_counts - neighbor_counts.cumsum())[sources]
            edges.append([sources, targets])
        sources, targets = np.concatenate(edges, axis=1)
        graph = coo_array((np.ones(len(sources), bool), (sources, targets)), (run_count, run_count))
        return int(csgraph.connected_components(graph, directed=False)[0])


def encode_runs(bscans: Mapping[int, CodedBScan], shape: Shape, uncertainty: Mapping[int, NDArray[Any]]) -> PixelRuns:
    """Run-length encode a volume of `shape`. `bscans` and `uncertainty` map B-scan indices, and may omit some."""
    _, height, width = shape
    chunks, is_code_start = [np.empty((5, 0), np.int64)], np.ones((height, width), bool)
    for bscan_index, (codes, to_class_indices) in sorted(bscans.items()):
        np.not_equal(codes[1:], codes[:-1], out=is_code_start[1:])
        rows, columns = np.divmod(np.flatnonzero(is_code_start), width)
        starts = np.sort(columns * height + rows)
        columns, rows = np.divmod(starts, height)
        class_indices = to_class_indices(codes[rows, columns])
        is_run_start = (rows == 0) | (class_indices != np.roll(class_indices, 1))  # a class may have several codes
        starts = starts[is_run_start]
        if bscan_index in uncertainty:
            uncertainty_sums = np.add.reduceat(uncertainty[bscan_index].T.ravel(), starts, dtype=np.int64)
        else:
            uncertainty_sums = np.zeros_like(starts)
        lengths = np.diff(starts, append=height * width)
        ascan_indices = columns[is_run_start] + bscan_index * width
        chunks.append(
            np.stack([ascan_indices, rows[is_run_start], lengths, class_indices[is_run_start], uncertainty_sums])
        )
    return PixelRuns(shape, *np.concatenate(chunks, axis=1))
