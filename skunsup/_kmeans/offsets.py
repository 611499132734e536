"""A row against one centre, in float64, and the clusters' sums."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, add_row, entry, is_dense
from skunsup._core.metrics.euclidean import squared_distance
from skunsup._core.parallel.threads import sum_over_ranges
from skunsup._core.simd.jit import by_type, inline, kernel
from skunsup._core.simd.vectors import (
    REGISTER_BYTES,
    fma,
    lanes,
    load,
    load_first,
    store,
    store_first,
)

_TABLE_ENTRIES = 2**17  # Worth a thread. With text, these tables are larger than the rows.


class Sums(NamedTuple):
    """Weighted sums over each cluster's rows."""

    offsets: NDArray  # Of row minus anchor, padded to whole vectors.
    mass: NDArray
    n_rows: NDArray  # With any weight. Unlike the mass, it returns exactly to zero.

    def means(self, anchors: NDArray, otherwise: NDArray) -> NDArray:
        """Each cluster's mean, or its row of `otherwise` if it is empty."""
        means = np.empty(anchors.shape)
        by_clusters(partial(_write_means, self, anchors, otherwise, means), means.shape)
        return means


def by_clusters(function: Callable[[int, int], Any], shape: tuple[int, ...]) -> Any:
    """The sum of `function(start, stop)` over the rows of a table the size of the centres."""
    return sum_over_ranges(function, shape[0], 1 + _TABLE_ENTRIES // shape[1])


@kernel
def _write_means(
    sums: Sums, anchors: NDArray, otherwise: NDArray, means: NDArray, start: int, stop: int
) -> None:
    for k in range(start, stop):
        present, inverse = sums.n_rows[k] > 0 and sums.mass[k] > 0, 1 / sums.mass[k]
        for j in range(0, means.shape[1], lanes(means)):
            left = means.shape[1] - j
            mean = fma(load(sums.offsets, (k, j)), inverse, load_first(anchors, (k, j), left))
            store_first(
                means, (k, j), left, mean if present else load_first(otherwise, (k, j), left)
            )


def no_sums(n_clusters: int, n_features: int) -> Sums:
    padded = n_features + -n_features % (REGISTER_BYTES // 8)
    return Sums(np.zeros((n_clusters, padded)), np.zeros(n_clusters), np.zeros(n_clusters))


def anchors_at(points: NDArray, is_sparse: bool) -> NDArray:
    """What `tally` measures from. Sums about a centre do not cancel, but would fill sparse rows."""
    return np.zeros(points.shape) if is_sparse else points.copy()


@by_type
def squared_offset(X: Block, i: int, points: NDArray, norms: NDArray, k: int) -> Any:
    """The squared distance from row i to point k, whose squared norm is `norms[k]`."""

    def sparse(X: Block, i: int, points: NDArray, norms: NDArray, k: int) -> float:
        stored, unstored = 0.0, norms[k]
        for position in range(X.indptr[i], X.indptr[i + 1]):
            j, value = entry(X, i, position)
            stored += (value - points[k, j]) * (value - points[k, j])
            unstored -= points[k, j] * points[k, j]
        if stored + unstored > 1e-4 * norms[k]:
            return stored + unstored
        position = X.indptr[i]  # The subtraction has cancelled, so visit every column.
        for column in range(X.shape[1]):
            if position < X.indptr[i + 1] and X.indices[position] == column:
                position += 1
            else:
                stored += points[k, column] * points[k, column]
        return stored

    if is_dense(X):
        return lambda X, i, points, norms, k: squared_distance(X, i, points, k)
    return sparse


@by_type
def _add_offset(X: Block, i: int, weight: float, point: NDArray, out: NDArray) -> Any:
    def dense(X: Block, i: int, weight: float, point: NDArray, out: NDArray) -> None:
        for j in range(0, len(point), lanes(out)):
            left = len(point) - j
            offset = load_first(X, (i, j), left, out) - load_first(point, j, left)
            store(out, j, fma(offset, weight, load(out, j)))

    return dense if is_dense(X) else lambda X, i, weight, point, out: add_row(X, i, weight, out)


@inline
def tally(X: Block, i: int, weight: float, anchors: NDArray, k: int, sums: Sums) -> None:
    """Add row i to cluster k's sums. A negative weight takes it out again."""
    _add_offset(X, i, weight, anchors[k], sums.offsets[k])
    sums.mass[k] += weight
    sums.n_rows[k] += (weight > 0) - (weight < 0)
