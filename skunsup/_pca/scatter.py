"""The Gram matrix of a table's columns, from one pass."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.blocks import Block, read_only
from skunsup._core.moments import Moments, block_moments
from skunsup._core.products import aligned_zeros, panel_width
from skunsup._core.rows import Rows
from skunsup._pca.kernels import add_dense_gram, add_sparse_gram

_TILE_DEPTH = 128
_CALL_WORK = 2**34  # Operations in one call of a kernel, which Ctrl-C has to wait for.
_SAFE_IN_FLOAT32 = 1e-15, 1e15  # Sums of products of such values stay in range.


class Gram(NamedTuple):
    """A symmetric matrix, and what its rounding errors depend on."""

    upper: NDArray  # The rest is arbitrary.
    sizes: NDArray  # Its diagonal, before any centring cancelled part of it.
    dtype: np.dtype  # Of the products.

    def weighted(self, weights: NDArray) -> "Gram":
        """That of the weighted columns, written over this one."""
        np.multiply(self.upper, weights, out=self.upper)
        np.multiply(self.upper, weights[:, None], out=self.upper)
        return Gram(self.upper, self.sizes * weights**2, self.dtype)

    def whole(self) -> NDArray:
        return np.where(np.tri(len(self.upper), dtype=bool), self.upper.T, self.upper)


def column_moments(rows: Rows, centre: bool) -> Moments:
    """About the mean, or else about zero."""
    count, mean, squares = vars(rows.sum(block_moments)).values()
    if centre:
        return Moments(count, mean, squares)
    return Moments(count, np.zeros_like(mean), squares + count * mean**2)


def scatter(rows: Rows, centre: bool) -> tuple[Moments, Gram]:
    """`column_moments`, and the Gram matrix about the same point."""
    n_rows, n_features = rows.shape
    if rows.is_sparse:
        moments, gram = column_moments(rows, centre), sparse_gram(rows)
        np.subtract(gram.upper, np.outer(n_rows * moments.mean, moments.mean), out=gram.upper)
        return moments, gram

    # Any point near the mean will do as the origin. A median keeps constant columns exactly zero.
    origin = np.zeros(n_features)
    if centre:
        sample = rows.take(np.arange(0, n_rows, n_rows // 15 + 1)).whole()
        origin[:] = np.sort(sample, axis=0)[len(sample) // 2]
    rows = in_large_blocks(rows, 8 * n_features**2)
    smallest, largest = _SAFE_IN_FLOAT32
    dtype = np.dtype(np.float64)
    if rows.dtype == np.float32 and rows.extent.magnitude < largest:
        dtype = rows.dtype
    upper, (sums, sizes) = rows.sum(_dense_gram, origin, dtype)
    if dtype == np.float32 and sizes.min(where=sizes > 0, initial=np.inf) < n_rows * smallest**2:
        dtype = np.dtype(np.float64)
        upper, (sums, sizes) = rows.sum(_dense_gram, origin, dtype)

    shift = sums * (centre / n_rows)
    squares = np.maximum(sizes - shift * sums, 0)
    moments = Moments(np.full(n_features, float(n_rows)), origin + shift, squares)
    return moments, Gram(upper - shift[:, None] * sums, sizes, dtype)


def sparse_gram(rows: Rows) -> Gram:
    """About zero."""
    upper = in_large_blocks(rows, rows.shape[1] ** 2 // 4).sum(_sparse_gram)
    return Gram(upper, upper.diagonal().copy(), upper.dtype)


def n_stored(rows: Rows) -> int:
    return rows.n_entries if rows.is_sparse else rows.shape[0] * rows.shape[1]


def in_large_blocks(rows: Rows, entries: int) -> Rows:
    """Blocks of about so many stored entries, for a step whose result is costly to add up."""
    n_blocks = 2 * (1 + n_stored(rows) // (2 * entries + 1))
    block_rows = -(-rows.shape[0] // n_blocks)
    return rows.recut(block_rows) if block_rows > rows.block_rows else rows


def _dense_gram(block: NDArray, origin: NDArray, dtype: DTypeLike) -> tuple[NDArray, NDArray]:
    n_rows, n_features = block.shape
    padded = n_features + -n_features % panel_width(dtype)
    # An odd number of cache lines in a row spreads a column over the whole cache.
    tile = aligned_zeros((min(n_rows, _TILE_DEPTH), padded + 64 // np.dtype(dtype).itemsize), dtype)
    sums = aligned_zeros((2 + n_features, padded + 8), np.float64)
    step = _TILE_DEPTH * (1 + _CALL_WORK // (_TILE_DEPTH * n_features**2))
    for start in range(0, n_rows, step):
        add_dense_gram(block[start : start + step], read_only(origin), tile, sums[:2], sums[2:])
    return sums[2:, :n_features], sums[:2, :n_features]


def _sparse_gram(block: Block) -> NDArray:
    upper = np.zeros((block.shape[1], block.shape[1]))
    add_sparse_gram(block, upper)
    return upper
