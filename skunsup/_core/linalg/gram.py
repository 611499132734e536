"""A.T @ W and X.T @ X on all the allowed threads, without BLAS. No bit depends on their number.

A task takes one square of the result and one part of the rows. Products are in the precision that
the caller names, and are summed in float64 every `_DEPTH` rows, so long tables lose nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import Block, Csr, entry, read_only
from skunsup._core.linalg.products import (
    TILE_ROWS,
    accumulate,
    panel_width,
    product_tile,
    tile_rows,
    whole_rows,
)
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel, sum_of_parts
from skunsup._core.parallel.planner import (
    MULTIPLY_ADD,
    SCALAR,
    STREAMED,
    plan,
    steps_per_interrupt,
)
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import inline, kernel

_SIDE, _DEPTH = 192, 128  # A square and its two factors fit in the second cache.
_ENOUGH_TASKS = 128  # More parts would only take more memory.
_GROUP_ROWS = 8  # Rows that are read side by side.
_ZERO = read_only(np.empty(0))  # As a centre.


class GramSums(NamedTuple):
    """Of X - centre, in float64. Those of several blocks add up."""

    lower: NDArray  # The Gram matrix. Above the diagonal it is arbitrary.
    sums: NDArray
    squares: NDArray  # The diagonal, from float64 products.


def gram_product(X: NDArray, centre: NDArray, dtype: DTypeLike) -> GramSums:
    """For dense rows. `centre` must be exact in `dtype`, as a row of X is."""
    sums = _cross_products(X, X, centre, dtype, is_gram=True)
    return GramSums(sums[2:], sums[0], sums[1])


def column_sums(X: NDArray, centre: NDArray) -> GramSums:
    """Like `gram_product`, with an empty matrix."""
    sums = _cross_products(X, X[:, :0], centre, X.dtype, is_gram=True)
    return GramSums(sums[2:], sums[0], sums[1])


def transposed_product(A: Block, W: NDArray) -> NDArray:
    """A.T @ W in float64, for dense or sparse A. Dense products are in the precision of W."""
    if not isinstance(A, Csr):
        return _cross_products(A, W, _ZERO, W.dtype, is_gram=False)[2:]
    shape = A.shape[1], W.shape[1] + -W.shape[1] % (panel_width(float) // 2)
    row_cost = (1 + len(A.data) / len(W)) * (SCALAR + STREAMED * shape[1])
    tasks = plan(len(W), row_cost, overhead=2 * STREAMED * shape[0] * shape[1])
    parts = aligned_zeros((tasks.n_tasks, *shape), float)
    _add_sparse_rows(tasks, A, read_only(W), tasks.size, parts)
    return sum_of_parts(parts)[:, : W.shape[1]]


def _cross_products(
    A: NDArray, W: NDArray, centre: NDArray, dtype: DTypeLike, is_gram: bool
) -> NDArray:
    """(A - centre).T @ (W - centre) under two rows, which for a Gram matrix have A's moments."""
    (n_rows, n_left), n_right, width = A.shape, W.shape[1], panel_width(dtype)
    corners = [
        (top, left)
        for top in range(0, n_left, _SIDE)
        for left in range(0, min(top + 1, n_right or 1) if is_gram else n_right, _SIDE)
    ]
    height, n_columns = (n_left if n_right else 0), (n_left if is_gram else n_right)
    shape = 2 + height, _spread_over_cache(n_columns + -n_columns % width, float)
    if not corners:
        return np.zeros((2 + n_left, n_columns))
    row_cost = min(n_left, _SIDE) * (min(n_right + width, _SIDE) * MULTIPLY_ADD + STREAMED)
    by_rows = plan(n_rows, row_cost * len(corners), overhead=SCALAR * shape[0] * shape[1])
    n_parts = min(by_rows.n_tasks, -(-_ENOUGH_TASKS // len(corners)))
    parts = aligned_zeros((n_parts, *shape), float)

    size = min(-(-n_rows // n_parts), steps_per_interrupt(row_cost))
    tasks = plan(n_parts * len(corners), size * row_cost)
    side = min(max(n_left, n_right), _SIDE)
    tile = min(size, _DEPTH), _spread_over_cache(side + -side % width, dtype)
    scratch = aligned_zeros((n_threads_for(tasks), 2, *tile), dtype)
    layout = np.array(corners, np.int64), size, (n_left, n_right), is_gram
    A, W, centre = read_only(whole_rows(A)), read_only(whole_rows(W)), read_only(centre, float)
    for first in range(0, n_rows, n_parts * size):
        rows = slice(first, first + n_parts * size)
        _add_squares(tasks, A[rows], W[rows], centre, *layout, scratch, parts)
    return sum_of_parts(parts)[:, :n_columns]


def _spread_over_cache(n_columns: int, dtype: DTypeLike) -> int:
    """A row length of an odd number of cache lines, so that a column uses all the cache's sets."""
    line = 64 // np.dtype(dtype).itemsize
    return (-(-n_columns // line) | 1) * line


@parallel_kernel
def _add_squares(
    start: int,
    stop: int,
    thread: int,
    A: NDArray,
    W: NDArray,
    centre: NDArray,
    corners: NDArray,
    size: int,
    n_columns: tuple[int, int],
    is_gram: bool,
    scratch: NDArray,
    parts: NDArray,
) -> None:
    for task in range(start, stop):
        part, square = task // len(corners), task % len(corners)
        top, left, out = corners[square, 0], corners[square, 1], parts[part]
        height, width = min(_SIDE, n_columns[0] - top), min(_SIDE, n_columns[1] - left)
        on_diagonal, end = is_gram and top == left, min((part + 1) * size, len(A))
        of_A, of_W = scratch[thread, 0], scratch[thread, 0 if on_diagonal else 1]
        for first in range(part * size, end, _DEPTH):
            last = min(first + _DEPTH, end)
            if is_gram and left == 0:
                _add_moments(A, first, last, top, top + height, centre, out)
            if width > 0:
                _copy_centred(A, first, last, top, top + height, centre, of_A)
            if width > 0 and not on_diagonal:
                _copy_centred(W, first, last, left, left + width, centre, of_W)
            transposed, ahead = of_A[: last - first].T, last
            for j in range(0, width, v.lanes(v.wide(scratch))):
                for i in range(j if on_diagonal else 0, height, TILE_ROWS):
                    # The next rows arrive while these are multiplied.
                    for _ in range(min(1 + _SIDE // 2 // width, last + _DEPTH - ahead)):
                        _prefetch_strip(A, ahead, top, height)
                        _prefetch_strip(W, ahead, left, 0 if on_diagonal else width)
                        ahead += 1
                    sums = product_tile(transposed, tile_rows(i, height), of_W, j)
                    for r in range(min(TILE_ROWS, height - i)):
                        accumulate(out, 2 + top + i + r, left + j, sums[r])


@inline
def _prefetch_strip(X: NDArray, i: int, left: int, width: int) -> None:
    for j in range(left, left + width, 16 if v.is_single(X) else 8):
        v.prefetch(X, (i, j))


@inline
def _deviations(X: NDArray, i: int, j: int, right: int, middle: Any) -> Any:
    """One vector of row i from column j, minus `middle`. From column `right` it is zero."""
    return v.load_first(X, (i, j), right - j, middle) - middle


@inline
def _copy_centred(
    X: NDArray, first: int, last: int, left: int, right: int, centre: NDArray, tile: NDArray
) -> None:
    for group in range(first, last, _GROUP_ROWS):
        for j in range(left, right, v.lanes(tile)):
            middle = v.load_first(centre, j, len(centre) - j, tile)
            for i in range(group, min(group + _GROUP_ROWS, last)):
                v.store(tile, (i - first, j - left), _deviations(X, i, j, right, middle))


@inline
def _add_moments(
    X: NDArray, first: int, last: int, left: int, right: int, centre: NDArray, out: NDArray
) -> None:
    for group in range(first, last, _GROUP_ROWS):
        for j in range(left, right, v.lanes(out)):
            middle = v.load_first(centre, j, len(centre) - j)
            sums, squares = v.load(out, (0, j)), v.load(out, (1, j))
            for i in range(group, min(group + _GROUP_ROWS, last)):
                v.prefetch(X, (i + _GROUP_ROWS, j))
                x = _deviations(X, i, j, right, middle)
                sums, squares = sums + x, v.fma(x, x, squares)
            v.store(out, (0, j), sums)
            v.store(out, (1, j), squares)


@parallel_kernel
def _add_sparse_rows(
    start: int, stop: int, thread: int, A: Csr, W: NDArray, size: int, parts: NDArray
) -> None:
    out = parts[start // size]
    for i in range(start, stop):
        for column in range(0, W.shape[1], v.lanes(out)):
            w = v.load_first(W, (i, column), W.shape[1] - column, out)
            for position in range(A.indptr[i], A.indptr[i + 1]):
                j, value = entry(A, i, position)
                v.store(out, (j, column), v.fma(value, w, v.load(out, (j, column))))


def sparse_gram_product(X: Csr) -> NDArray:
    """The upper triangle of X.T @ X in float64, on one thread."""
    upper = np.zeros((X.shape[1], X.shape[1]))
    _add_outer_products(X, upper)
    return upper


@kernel
def _add_outer_products(X: Csr, out: NDArray) -> None:
    for i in range(X.shape[0]):
        stop = X.indptr[i + 1]
        for position in range(X.indptr[i], stop):
            j, value = entry(X, i, position)
            row, factor = out[j], 1.0 * value
            for later in range(position, stop):
                column, other = entry(X, i, later)
                row[column] += factor * other
