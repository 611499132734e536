"""Exact distances under any metric."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata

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
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR, plan
from skunsup._core.parallel.threads import parallel_ranges

_TUNED = "cityblock", "hamming", "jaccard", "dice"  # Besides those that are Euclidean.
_CACHED_ENTRIES = 2**17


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
        return _unit_rows(points)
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


def _unit_rows(points: Points) -> Points:
    """Rows of unit length, whose squared distance is twice their cosine distance."""
    centred = points.metric.name != "cosine"
    if not sparse.issparse(points.rows):
        return _dense_unit_rows(points, centred)
    X = _ranks(points.rows) if points.metric.name == "spearman" else points.rows.astype(np.float64)
    (n_rows, n_features), counts = X.shape, np.diff(X.indptr)
    row = np.repeat(np.arange(n_rows), counts)
    if centred:
        full = counts[row] == n_features
        X.data[full] -= X.data[X.indptr[row[full]]]
    X.data *= _inverse(np.bincount(row, np.abs(X.data), n_rows))[row]
    means = np.bincount(row, X.data, n_rows) * (centred / n_features)
    squares = np.bincount(row, (X.data - means[row]) ** 2, n_rows)
    lengths = np.sqrt(squares + (n_features - counts) * means**2)
    X.data *= _inverse(lengths)[row]
    return points._replace(rows=X, means=means * _inverse(lengths), blank=lengths == 0)


def _dense_unit_rows(points: Points, centred: bool) -> Points:
    out, blank = np.empty(points.rows.shape), np.empty(points.n_rows, bool)

    def fill(start: int, stop: int) -> None:
        X = out[start:stop]
        X[:] = _ranks(points.rows[start:stop]) if is_ranked else points.rows[start:stop]
        if centred:
            X -= X[:, :1].copy()  # Exact for a constant row, which the mean is not.
            X -= X.mean(axis=1, keepdims=True)
        X *= _inverse(np.maximum(X.max(axis=1), -X.min(axis=1)))[:, None]
        lengths = np.sqrt(np.einsum("ij,ij->i", X, X))
        X *= _inverse(lengths)[:, None]
        blank[start:stop] = lengths == 0

    (n_rows, n_features), is_ranked = out.shape, points.metric.name == "spearman"
    most = _CACHED_ENTRIES // n_features
    tasks = plan(n_rows, 2 * SCALAR * (n_features + 32), overhead=PYTHON_CALL, most=most)
    parallel_ranges(fill, n_rows, tasks.size)
    return points._replace(rows=out, blank=blank)


def _ranks(X: Table) -> Table:
    """Within each row, with ties averaged. Sparse ranks are shifted so that zeros stay zero."""
    if not sparse.issparse(X):
        return rankdata(X, axis=1)
    X = sparse.csr_array(X, dtype=np.float64, copy=True)
    X.eliminate_zeros()
    (n_rows, n_features), counts = X.shape, np.diff(X.indptr)
    row, overall = np.repeat(np.arange(n_rows), counts), rankdata(X.data, "dense").astype(np.int64)
    among_stored = rankdata(row * X.nnz + overall) - X.indptr[row]
    n_negative, n_zeros = np.bincount(row, X.data < 0, n_rows), n_features - counts
    X.data = among_stored - n_negative[row] - 0.5 + np.sign(X.data) * n_zeros[row] / 2
    return X


def _inverse(sizes: NDArray) -> NDArray:
    return 1 / np.where(sizes >= np.finfo(np.float64).tiny, sizes, np.inf)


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
