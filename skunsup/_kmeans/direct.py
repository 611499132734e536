"""Distances from a few rows, which are measured before the centres could be laid out."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, read_only
from skunsup._core.data.rows import Rows
from skunsup._core.data.tables import float_type
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel
from skunsup._kmeans.offsets import by_clusters, squared_offset

_FEW_ROWS = 24


class Points(NamedTuple):
    points: NDArray

    def squares(self, block: Block) -> NDArray:
        """The squared distance from each row to each point."""
        squares = np.empty((block.shape[0], len(self.points)))
        norms = np.empty(len(self.points) if isinstance(block, Csr) else 0)
        by_clusters(partial(_measure_all, block, self.points, norms, squares), self.points.shape)
        return squares


def are_few(rows: Rows) -> bool:
    return rows.shape[0] <= _FEW_ROWS or rows.n_entries + rows.shape[0] < 2 * rows.shape[1]


def as_points(points: NDArray, is_sparse: bool) -> Points:
    return Points(read_only(points, np.float64 if is_sparse else float_type(points.dtype)))


@kernel
def _measure_all(
    X: Block, points: NDArray, norms: NDArray, out: NDArray, start: int, stop: int
) -> None:
    for k in range(start, stop):
        if len(norms):  # Added up as in `Centres`, since their last bits can decide a tie.
            sums = v.splat(norms, 0.0)
            for j in range(0, points.shape[1], v.lanes(sums)):
                x = v.load_first(points, (k, j), points.shape[1] - j, sums)
                sums = v.fma(x, x, sums)
            norms[k] = v.total(sums)
        for i in range(len(out)):
            out[i, k] = squared_offset(X, i, points, norms, k)
