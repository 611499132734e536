"""Blocks of distances among the rows of one table, whether measured or given.

`block(sources(rows), targets(columns))` is one block, best with about `tile` rows a side. Sources
and targets can be used again. `cost` is that of one distance, in the planner's nanoseconds.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import read_only
from skunsup._core.data.tables import float_type
from skunsup._core.metrics.kernels import ABSOLUTE, SQUARED
from skunsup._core.metrics.library import table_distances, takes_table
from skunsup._core.metrics.pairwise import (
    Metric,
    Points,
    distances,
    is_rooted,
    pair_cost,
    prepare,
    squared_distances,
)
from skunsup._core.metrics.precomputed import check_distance_matrix
from skunsup._core.parallel.planner import SCALAR
from skunsup._core.simd.jit import kernel


class Measured:
    """If `is_squared`, blocks hold the squares of the distances, whose roots can often wait."""

    def __init__(self, points: Points) -> None:
        self.points, self.n_rows, self.cost = points, points.n_rows, pair_cost(points)
        self.is_squared = points.is_euclidean and is_rooted(points.metric)
        is_dense, (name, params) = not sparse.issparse(points.rows), points.metric
        # Whether the metric is a function of the dense rows' Euclidean distance,
        self.has_coordinates = is_dense and points.is_euclidean and not points.blank.any()
        # or of any sum of this `kind` over their columns, for kernels that do more than measure.
        self.is_dense_sum = self.has_coordinates or (
            is_dense and name == "cityblock" and not params
        )
        self.kind = SQUARED if points.is_euclidean else ABSOLUTE
        # Tiles on the diagonal measure their pairs twice, which is dear for a function.
        self.tile = 24 if callable(name) else 384 if is_dense else 1024

    def take(self, rows: NDArray) -> "Measured":
        return Measured(self.points.take(rows))

    def sources(self, rows: NDArray) -> Points:
        return self.points.take(rows)

    def targets(self, rows: NDArray) -> Points:
        return self.points.take(rows).packed()

    def block(self, sources: Any, targets: Any) -> NDArray:
        return (squared_distances if self.is_squared else distances)(sources, targets)


class Given:
    is_squared, tile, cost = False, 384, 2 * SCALAR

    def __init__(self, D: NDArray) -> None:
        self.D = read_only(D.T if D.flags.f_contiguous else D, float_type(D.dtype))
        self.n_rows = len(D)

    def take(self, rows: NDArray) -> "Given":
        return Given(self.D[np.ix_(rows, rows)])

    def sources(self, rows: NDArray) -> NDArray:
        return read_only(rows, np.int64)

    targets = sources

    def block(self, sources: Any, targets: Any) -> NDArray:
        out = np.empty((len(sources), len(targets)))
        _gather(self.D, sources, targets, out)
        return out


Pairs = Measured | Given


def pairs_of(X: Any, metric: Metric) -> Pairs:
    """For a checked table, under a fitted metric."""
    if takes_table(metric):
        X = table_distances(X, metric)
    elif metric.name != "precomputed":
        return Measured(prepare(X, metric))
    check_distance_matrix(X)
    return Given(X)


@kernel
def _gather(D: NDArray, rows: NDArray, columns: NDArray, out: NDArray) -> None:
    for i in range(len(rows)):
        row = D[rows[i]]
        for j in range(len(columns)):
            out[i, j] = max(row[np.uint64(columns[j])], 0.0)
