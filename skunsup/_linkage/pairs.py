"""Blocks of distances among the training rows, whether measured or given.

`block(sources(rows), targets(columns))` is one block, best with about `tile` rows a side. Sources
and targets can be used again. `effort` is roughly the operations that one distance takes.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import read_only
from skunsup._core.data.tables import float_type
from skunsup._core.metrics.pairwise import Points, distances, is_rooted, is_tuned, squared_distances
from skunsup._core.simd.jit import kernel


class Measured:
    """Where a distance is the root of a sum of squares, blocks leave the root to their reader."""

    def __init__(self, points: Points) -> None:
        self.points, self.n_rows = points, len(points.blank)
        self.is_squared = points.is_euclidean and is_rooted(points.metric)
        self.tile = 1024 if sparse.issparse(points.rows) else 384
        self.effort = points.rows.size // self.n_rows * (1 if is_tuned(points) else 8) + 1
        if callable(points.metric.name):
            self.effort += 1000
            self.tile = 24  # Tiles on the diagonal measure their pairs twice.

    def sources(self, rows: NDArray) -> Points:
        return self.points.take(rows)

    def targets(self, rows: NDArray) -> Points:
        return self.points.take(rows).packed()

    def block(self, sources: Any, targets: Any) -> NDArray:
        return (squared_distances if self.is_squared else distances)(sources, targets)


class Given:
    is_squared, tile, effort = False, 384, 32

    def __init__(self, D: NDArray) -> None:
        self.D = read_only(D.T if D.flags.f_contiguous else D, float_type(D.dtype))
        self.n_rows = len(D)

    def sources(self, rows: NDArray) -> NDArray:
        return read_only(rows, np.int64)

    targets = sources

    def block(self, sources: Any, targets: Any) -> NDArray:
        out = np.empty((len(sources), len(targets)))
        _gather(self.D, sources, targets, out)
        return out


Pairs = Measured | Given


@kernel
def _gather(D: NDArray, rows: NDArray, columns: NDArray, out: NDArray) -> None:
    for i in range(len(rows)):
        row = D[rows[i]]
        for j in range(len(columns)):
            out[i, j] = max(row[np.uint64(columns[j])], 0.0)
