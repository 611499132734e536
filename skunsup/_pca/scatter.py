"""The Gram matrix of a table's columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import Csr, read_only
from skunsup._core.data.moments import Moments, block_moments
from skunsup._core.data.rows import Rows
from skunsup._core.linalg.products import panel_width
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._pca.kernels import GROUP_ROWS, add_dense_gram, add_sparse_gram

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
    if not rows.is_sparse:
        return _dense_scatter(rows, centre, None)[0]
    moments = rows.sum(block_moments)
    if centre:
        return moments
    squares = moments.squares + moments.count * moments.mean**2
    return Moments(moments.count, np.zeros_like(squares), squares)


def scatter(rows: Rows, centre: bool, dtype: DTypeLike) -> tuple[Moments, Gram]:
    """`column_moments`, and the Gram matrix about the same point, in `dtype` if that is safe."""
    n_rows, n_features = rows.shape
    if rows.is_sparse:
        moments, gram = column_moments(rows, centre), sparse_gram(rows)
        np.subtract(gram.upper, np.outer(n_rows * moments.mean, moments.mean), out=gram.upper)
        return moments, gram

    size = n_features**2
    rows = in_large_blocks(rows, max(2**18, 8 * size, min(64 * size, rows.affordable_entries)))
    smallest, largest = _SAFE_IN_FLOAT32
    if dtype == np.float32 and rows.value_range.magnitude < largest:
        moments, gram = _dense_scatter(rows, centre, rows.dtype)
        if gram.sizes.min(where=gram.sizes > 0, initial=np.inf) > n_rows * smallest**2:
            return moments, gram
    return _dense_scatter(rows, centre, np.dtype(np.float64))


def _dense_scatter(rows: Rows, centre: bool, dtype: np.dtype | None) -> tuple[Moments, Gram]:
    """With products in `dtype`. For None, the Gram matrix is empty."""
    n_rows, n_features = rows.shape
    # Any point near the mean will do as the origin. A median keeps constant columns exactly zero.
    origin = np.zeros(n_features)
    if centre:
        sample = rows.take(np.arange(0, n_rows, n_rows // 15 + 1)).whole()
        origin[:] = np.sort(sample, axis=0)[len(sample) // 2]
    size, dtype = (0, rows.dtype) if dtype is None else (n_features, dtype)
    lower, (sums, sizes) = rows.sum(_dense_gram, origin, size, dtype)

    shift = sums * (centre / n_rows)
    squares = np.maximum(sizes - shift * sums, 0)
    moments = Moments(np.full(n_features, float(n_rows)), origin + shift, squares)
    return moments, Gram((lower - shift[:size, None] * sums).T, sizes, dtype)


def sparse_gram(rows: Rows) -> Gram:
    """About zero."""
    per_row = 1 + n_stored(rows) // rows.shape[0]
    upper = in_large_blocks(rows, 4 * rows.shape[1] ** 2 // per_row).sum(_sparse_gram)
    return Gram(upper, upper.diagonal().copy(), upper.dtype)


def n_stored(rows: Rows) -> int:
    if not rows.is_sparse:
        return rows.shape[0] * rows.shape[1]
    return rows.n_entries if rows.in_memory else rows.sum(_n_stored)


def in_large_blocks(rows: Rows, entries: int) -> Rows:
    """Blocks of about so many stored entries, for a step whose result is costly to add up."""
    n_blocks = 2 * (1 + n_stored(rows) // (2 * entries + 1))
    block_rows = -(-rows.shape[0] // n_blocks)
    return rows.recut(block_rows) if block_rows > rows.block_rows else rows


def _n_stored(block: Csr) -> int:
    return len(block.data)


def _dense_gram(
    block: NDArray, origin: NDArray, size: int, dtype: np.dtype
) -> tuple[NDArray, NDArray]:
    n_rows, n_features = block.shape
    padded = n_features + -n_features % panel_width(dtype)
    depth = _TILE_DEPTH if size else GROUP_ROWS
    # An odd number of cache lines in a row spreads a column over the whole cache.
    tile = aligned_zeros((min(n_rows, depth), padded + 64 // dtype.itemsize), dtype)
    sums = aligned_zeros((2 + size, padded + 8), np.float64)
    step = depth * (1 + _CALL_WORK // (depth * n_features * (size + 1)))
    for start in range(0, n_rows, step):
        add_dense_gram(block[start : start + step], read_only(origin), tile, sums[:2], sums[2:])
    return sums[2:, :n_features], sums[:2, :n_features]


def _sparse_gram(block: Csr) -> NDArray:
    upper = np.zeros((block.shape[1], block.shape[1]))
    add_sparse_gram(block, upper)
    return upper
