"""Exact distances under any metric."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.blocks import Block, Table, as_block, as_dense, as_table, read_only
from skunsup._core.data.value_range import LARGEST
from skunsup._core.linalg.products import pack
from skunsup._core.metrics.kernels import (
    ABSOLUTE,
    SQUARED,
    UNEQUAL,
    Kind,
    dense_distances,
    sparse_distances,
)
from skunsup._core.metrics.library import ANGULAR, DENSE_ENTRIES, library_distances
from skunsup._core.metrics.library import Metric as Metric
from skunsup._core.metrics.unit_rows import unit_rows
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR

_TUNED = "cityblock", "hamming", "jaccard", "dice"  # Besides those that are Euclidean.


class Points(NamedTuple):
    """Rows made ready for `distances`.

    If `is_euclidean`, the metric is `from_squared` of |(x - mean_x) - (y - mean_y)|**2, where the
    means are those in `means`. That square is 2 if either row is `blank`.
    """

    metric: Metric
    rows: Table  # It may be the input itself, of any type and layout.
    is_euclidean: bool
    means: NDArray  # Zero, but for sparse rows under correlation, which centring would fill.
    blank: NDArray  # Rows with no direction under cosine or correlation. They are all zero.
    counts: NDArray | None = None  # Under Jaccard and Dice, where rows are sets: their sizes.
    packing: tuple[Block, Block] | None = None  # See `packed`.

    @property
    def n_rows(self) -> int:
        return len(self.blank)

    def take(self, which: NDArray | slice) -> "Points":
        rows, means, blank = self.rows[which], self.means[which], self.blank[which]
        counts = None if self.counts is None else self.counts[which]
        return Points(self.metric, rows, self.is_euclidean, means, blank, counts)

    def packed(self) -> "Points":
        """For many uses as the second argument of `distances`, against rows that are stored alike.

        It is good for nothing else: it may have let go of its rows.
        """
        if not is_tuned(self):
            return self._replace(rows=self.rows.astype(np.float64, copy=False))
        return self._replace(rows=None, packing=_pack(self, sparse.issparse(self.rows)))


def prepare(X: Table, metric: Metric) -> Points:
    """Any rows of a checked table, for a metric other than "precomputed"."""
    (name, params), n_rows = metric, X.shape[0]
    points = Points(metric, X, True, np.zeros(n_rows), np.zeros(n_rows, bool))
    if name in ANGULAR and not params:
        rows, means, blank = unit_rows(X, name)
        return Points(metric, rows, True, means, blank)
    if name in ("euclidean", "sqeuclidean", "seuclidean"):
        if not params:
            return points
        scale = np.sqrt(params["w"]) if "w" in params else params["V"] ** -0.5
        X = sparse.csr_array(X * scale) if sparse.issparse(X) else X * scale
        if (largest := max(X.max(), -X.min())) > LARGEST:
            raise ValueError(
                f"Under metric={name!r}, the weights scale X up to {largest:.3g}, which is too "
                "large to square. Rescale X or metric_params."
            )
        return points._replace(rows=X)
    if name in ("jaccard", "dice") and not params:
        sets = X != 0
        points = points._replace(rows=sets, counts=sets.sum(axis=1).astype(np.float64))
    return points._replace(is_euclidean=False)


def is_tuned(points: Points) -> bool:
    """Whether our own kernels measure them."""
    name, params = points.metric
    return points.is_euclidean or (name in _TUNED and not params)


def pair_cost(points: Points) -> float:
    """About what one distance costs, in the planner's nanoseconds."""
    if callable(points.metric.name):
        return PYTHON_CALL / 4
    if not is_tuned(points):
        return SCALAR * (4 + points.rows.shape[1])
    are_bits = points.counts is not None and not sparse.issparse(points.rows)
    return 2 * SCALAR + 3 * MULTIPLY_ADD * points.rows.size / points.n_rows / (
        32 if are_bits else 1
    )


def is_rooted(metric: Metric) -> bool:
    """Whether, for Euclidean `Points`, the metric is their plain Euclidean distance."""
    return metric.name in ("euclidean", "seuclidean")


def from_squared(squared: NDArray, metric: Metric) -> NDArray:
    """In place, from the squared distances of Euclidean `Points` to the metric's own."""
    if is_rooted(metric):
        return np.sqrt(squared, out=squared)
    return np.multiply(squared, 0.5, out=squared) if metric.name in ANGULAR else squared


def squared_distances(first: Points, second: Points) -> NDArray:
    """For Euclidean `Points`: `distances`, before `from_squared`."""
    block = _sum_over_columns(first, second, SQUARED)
    if first.metric.name in ANGULAR:
        block[first.blank], block[:, second.blank] = 2, 2
    return block


def distances(first: Points, second: Points) -> NDArray:
    """The float64 distances between two sets of rows, on one thread."""
    if first.is_euclidean:
        return from_squared(squared_distances(first, second), first.metric)
    if first.counts is not None and second.counts is not None:
        unshared, sizes = (
            _sum_over_columns(first, second, ABSOLUTE),
            np.add.outer(first.counts, second.counts),
        )
        if first.metric.name == "jaccard":
            sizes += unshared
            sizes *= 0.5
        return np.divide(unshared, np.maximum(sizes, 1, out=sizes), out=unshared)
    if first.metric.name == "hamming" and is_tuned(first):
        return _sum_over_columns(first, second, UNEQUAL) / first.rows.shape[1]
    if is_tuned(first):
        return _sum_over_columns(first, second, ABSOLUTE)
    block = np.empty((len(first.blank), len(second.blank)))
    size = max(1, DENSE_ENTRIES // first.rows.shape[1])
    for i in range(0, block.shape[0], size):
        X = as_dense(as_block(first.rows[i : i + size], np.float64))
        for j in range(0, block.shape[1], size):
            Y = as_dense(as_block(second.rows[j : j + size], np.float64))
            block[i : i + size, j : j + size] = library_distances(X, Y, first.metric)
    return block


def _sum_over_columns(first: Points, second: Points, kind: Kind) -> NDArray:
    shape = len(first.blank), len(second.blank)
    is_sparse = sparse.issparse(first.rows) or sparse.issparse(second.rows)
    X, (Y, columns) = _as_numbers(first, is_sparse), second.packing or _pack(second, is_sparse)
    if is_sparse:
        out, means = np.zeros(shape), (read_only(first.means), read_only(second.means))
        sparse_distances(X, means[0], Y, means[1], columns, kind, np.zeros(shape[1]), out)
    else:
        dense_distances(X, columns, kind, out := np.empty(shape))
    return out


def _as_numbers(points: Points, is_sparse: bool) -> Block:
    """Float64 rows or, for dense sets, 32 members to an integer."""
    if is_sparse:
        return as_block(sparse.csr_array(points.rows, dtype=np.float64), np.float64)
    if points.counts is None:
        return as_block(points.rows, np.float64)
    bits = np.packbits(points.rows, axis=1)
    words = np.zeros((len(bits), -(-bits.shape[1] // 4)), np.int32)
    words.view(np.uint8)[:, : bits.shape[1]] = bits
    return read_only(words)


def _pack(points: Points, is_sparse: bool) -> tuple[Block, Block]:
    """The rows, if they are sparse, and their columns."""
    Y = _as_numbers(points, is_sparse)
    return (Y, as_block(as_table(Y).T.tocsr())) if is_sparse else (None, pack(Y.T, Y.dtype))
