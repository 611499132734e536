"""Blocks of distances among the training rows, whether measured or given."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.blocks import read_only
from skunsup._core.jit import kernel
from skunsup._core.metrics import Points, distances, is_rooted, is_tuned, squared_distances
from skunsup._core.tables import float_type


class Measured:
    """Where a distance is the root of a sum of squares, blocks leave the root to their reader."""

    def __init__(self, points: Points) -> None:
        self.points, self.n_rows = points, len(points.blank)
        self.is_squared = points.is_euclidean and is_rooted(points.metric)
        self.tile = 1024 if sparse.issparse(points.rows) else 384
        if callable(points.metric.name):
            self.tile = 24  # Tiles on the diagonal measure their pairs twice.

    def matrix_rows(self, small: int) -> float:
        """Up to how many rows measuring each pair only once is worth the whole matrix."""
        if callable(self.points.metric.name):
            return 8 * small
        return small if is_tuned(self.points) else 3 * small

    def take(self, rows: NDArray | slice) -> Any:
        return self.points.take(rows).packed()

    def block(self, first: Any, second: Any) -> NDArray:
        return (squared_distances if self.is_squared else distances)(first, second)


class Given:
    is_squared, tile = False, 384

    def __init__(self, D: NDArray) -> None:
        self.D = read_only(D.T if D.flags.f_contiguous else D, float_type(D.dtype))
        self.n_rows = len(D)

    def matrix_rows(self, small: int) -> float:
        return small

    def take(self, rows: NDArray | slice) -> Any:
        return read_only(
            np.arange(self.n_rows)[rows] if isinstance(rows, slice) else rows, np.int64
        )

    def block(self, first: Any, second: Any) -> NDArray:
        out = np.empty((len(first), len(second)))
        _gather(self.D, first, second, out)
        return out


Pairs = Measured | Given


@kernel
def _gather(D: NDArray, rows: NDArray, columns: NDArray, out: NDArray) -> None:
    for i in range(len(rows)):
        row = D[rows[i]]
        for j in range(len(columns)):
            out[i, j] = max(row[np.uint64(columns[j])], 0.0)
