"""The moments and the Gram matrix of a table's columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import Csr, with_values
from skunsup._core.data.moments import Moments, block_moments
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.gram import GramSums, column_sums, gram_product, sparse_gram_product
from skunsup._core.parallel.planner import PYTHON_CALL, SCALAR, plan
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._pca.columns import about_zero
from skunsup._pca.weights import Counts, by_block, of_entries, weighted_moments

_SAFE_IN_FLOAT32 = 1e-15, 1e15  # Sums of products of such values stay in range.
_BAND = 64


class Gram(NamedTuple):
    """A symmetric matrix, and what its rounding errors depend on."""

    upper: NDArray  # The rest is arbitrary.
    sizes: NDArray  # Its diagonal, before any centring cancelled part of it.
    dtype: np.dtype  # Of the products.

    @property
    def varies(self) -> NDArray:
        """The other rows are exactly zero."""
        return (self.sizes != 0) | (self.upper.diagonal() != 0)

    def weighted(self, weights: NDArray) -> "Gram":
        """That of the weighted columns, written over this one."""
        for rows, columns in _bands(len(weights)):
            band = self.upper[rows, columns].T
            band *= weights[rows]
            band *= weights[columns, None]
        return Gram(self.upper, self.sizes * weights**2, self.dtype)

    def subtract_outer(self, left: NDArray, right: NDArray) -> None:
        for rows, columns in _bands(len(left)):
            self.upper[rows, columns] -= (right[columns, None] * left[rows]).T

    def whole(self) -> NDArray:
        return np.where(np.tri(len(self.upper), dtype=bool), self.upper.T, self.upper)


def _bands(size: int) -> list[tuple[slice, slice]]:
    """Pieces that cover the upper triangle. Each stays in the cache, with its temporary arrays."""
    return [(slice(0, left + _BAND), slice(left, left + _BAND)) for left in range(0, size, _BAND)]


def column_moments(rows: Rows, centre: bool, counts: Counts = None) -> Moments:
    """About the mean, or else about zero."""
    if counts is None and not rows.is_sparse:
        origin = _origin(rows, centre)
        return _moments(rows, centre, origin, rows.in_large_blocks().sum(column_sums, origin))
    moments = observed_moments(rows, counts)
    return moments if centre else about_zero(moments)


def observed_moments(rows: Rows, counts: Counts) -> Moments:
    """Over the entries that are not NaN."""
    if counts is None:
        return rows.in_large_blocks().sum(block_moments)
    return weighted_moments(rows, counts)


def scatter(
    rows: Rows, centre: bool, dtype: DTypeLike, counts: Counts = None
) -> tuple[Moments, Gram]:
    """`column_moments`, and the Gram matrix about the same point, in `dtype` if that is safe."""
    if rows.is_sparse:
        moments, gram = column_moments(rows, centre, counts), sparse_gram(rows, counts)
        gram.subtract_outer(moments.count * moments.mean, moments.mean)
        return moments, gram
    if counts is not None:
        return _weighted_scatter(rows, centre, counts)
    smallest, largest = _SAFE_IN_FLOAT32
    if dtype == np.float32 and rows.value_range.magnitude < largest:
        moments, gram = _dense_scatter(rows, centre, rows.dtype)
        if gram.sizes.min(where=gram.sizes > 0, initial=np.inf) > rows.shape[0] * smallest**2:
            return moments, gram
    return _dense_scatter(rows, centre, np.dtype(np.float64))


def sparse_gram(rows: Rows, counts: Counts = None) -> Gram:
    """About zero."""
    n_rows, n_features = rows.shape
    row_cost = SCALAR * (1 + n_stored(rows) / n_rows) ** 2
    tasks = plan(n_rows, row_cost, overhead=PYTHON_CALL + SCALAR * n_features**2 / 2)
    blocks = rows.recut(tasks.size)
    upper = blocks.sum(_sparse_gram, by_block(blocks, counts))
    return Gram(upper, upper.diagonal().copy(), upper.dtype)


def n_stored(rows: Rows) -> int:
    if not rows.is_sparse:
        return rows.shape[0] * rows.shape[1]
    return rows.n_entries if rows.in_memory else rows.sum(_n_stored)


def _n_stored(block: Csr) -> int:
    return len(block.data)


def _sparse_gram(block: Csr, counts: Counts) -> NDArray:
    if counts is not None:
        block = with_values(block, block.data * of_entries(block, np.sqrt(counts)))
    return sparse_gram_product(block)


def _weighted_scatter(rows: Rows, centre: bool, counts: NDArray) -> tuple[Moments, Gram]:
    moments = column_moments(rows, centre, counts)
    blocks = rows.in_large_blocks(row_entries=rows.shape[1])
    lower, _, squares = blocks.sum(_weighted_gram, moments.mean, blocks.split(counts))
    return moments, Gram(lower.T, squares, lower.dtype)


def _weighted_gram(block: NDArray, mean: NDArray, counts: NDArray) -> GramSums:
    deviations = np.empty(block.shape)

    def write(a: int, b: int) -> None:
        part = np.subtract(block[a:b], mean, out=deviations[a:b])
        part *= np.sqrt(counts[a:b, None])

    parallel_ranges(
        write, len(block), plan(len(block), SCALAR * len(mean), overhead=PYTHON_CALL).size
    )
    return gram_product(deviations, np.zeros(len(mean)), np.float64)


def _dense_scatter(rows: Rows, centre: bool, dtype: np.dtype) -> tuple[Moments, Gram]:
    """About the mean, it is D.T @ D - outer(s, s) / n, for D = X - origin with column sums s."""
    origin = _origin(rows, centre)
    lower, sums, squares = totals = rows.in_large_blocks().sum(gram_product, origin, dtype)
    gram = Gram(lower.T, squares, dtype)
    if centre:
        gram.subtract_outer(sums, sums / rows.shape[0])
    return _moments(rows, centre, origin, totals), gram


def _origin(rows: Rows, centre: bool) -> NDArray:
    """Any point near the mean will do. A median keeps constant columns exactly zero."""
    if not centre:
        return np.zeros(rows.shape[1])
    sample = rows.take(np.arange(0, rows.shape[0], rows.shape[0] // 15 + 1)).whole()
    return np.sort(sample, axis=0)[len(sample) // 2].astype(np.float64)


def _moments(rows: Rows, centre: bool, origin: NDArray, totals: GramSums) -> Moments:
    shift = totals.sums * (centre / rows.shape[0])
    squares = np.maximum(totals.squares - shift * totals.sums, 0)
    return Moments(np.full(len(origin), float(rows.shape[0])), origin + shift, squares)
