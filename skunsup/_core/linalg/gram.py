"""X.T @ X on all the allowed threads, without BLAS. No bit depends on their number.

A task takes one square of the result and one part of the rows. Products are in the precision that
the caller names, and are summed in float64 every `_DEPTH` rows, so long tables lose nothing.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import Csr, entry, read_only
from skunsup._core.linalg.products import (
    TILE_ROWS,
    accumulate,
    panel_width,
    prefetch_row,
    product_tile,
    tile_rows,
)
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel, sum_of_parts
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import inline, kernel

_SIDE, _DEPTH = 192, 128  # A square and its two factors fit in the second cache.
_PART_ENTRIES = 2**20  # All the squares read a part, so it should stay in the third cache.
_ENOUGH_TASKS = 64  # More parts would only take more memory.
_GROUP_ROWS = 8  # Rows that are read side by side.


class GramSums(NamedTuple):
    """Of X - centre, in float64. Those of several blocks add up."""

    lower: NDArray  # The Gram matrix. Above the diagonal it is arbitrary.
    sums: NDArray
    squares: NDArray  # The diagonal, from float64 products.


def gram_product(X: NDArray, centre: NDArray, dtype: DTypeLike) -> GramSums:
    """For dense rows. `centre` must be exact in `dtype`, as a row of X is."""
    n_features = X.shape[1]
    edges = [*range(0, max(n_features - _SIDE // 4, 1), _SIDE), n_features]  # None is thin.
    strips = [*pairwise(edges)][::-1]  # The widest first.
    squares = [(down, across) for down in strips for across in strips if across <= down]
    return _sum_squares(X, centre, np.array(squares, np.int64), n_features, dtype)


def column_sums(X: NDArray, centre: NDArray) -> GramSums:
    """Like `gram_product`, with an empty matrix."""
    return _sum_squares(X, centre, np.array([[(0, X.shape[1])] * 2], np.int64), 0, X.dtype)


def _sum_squares(
    X: NDArray,
    centre: NDArray,
    squares: NDArray,
    height: int,
    dtype: DTypeLike,
) -> GramSums:
    """A square is the start and stop of its rows, and those of its columns."""
    (n_rows, n_features), n_squares = X.shape, len(squares)
    side = max(int(squares[0, 0, 1] - squares[0, 0, 0]), min(n_features, _SIDE))
    side += -side % panel_width(dtype)
    shape = 2 + height, _spread_over_cache(n_features + -n_features % panel_width(dtype), float)
    row_cost = side * (min(side, height) * MULTIPLY_ADD + STREAMED)
    by_rows = plan(n_rows, row_cost * n_squares, overhead=SCALAR * shape[0] * shape[1])
    n_parts = min(by_rows.n_tasks, -(-_ENOUGH_TASKS // n_squares))
    parts = aligned_zeros((n_parts, *shape), float)

    n_rounds = -(-n_rows // (n_parts * max(_PART_ENTRIES // n_features, 8 * _DEPTH)))
    size = -(-n_rows // (n_rounds * n_parts))
    tasks = plan(n_parts * n_squares, size * row_cost, most=1)
    tile = min(size, _DEPTH, height and size), _spread_over_cache(side, dtype)
    scratch = aligned_zeros((n_threads_for(tasks), 2, *tile), dtype)
    X, layout = read_only(X), (squares, size)
    for first in range(0, n_rows, n_parts * size):
        rows = X[first : first + n_parts * size]
        _add_squares(tasks, rows, read_only(centre, float), *layout, scratch, parts)
    totals = sum_of_parts(parts)[:, :n_features]
    return GramSums(totals[2:], totals[0], totals[1])


def _spread_over_cache(n_columns: int, dtype: DTypeLike) -> int:
    """A row length of an odd number of cache lines, so that a column uses all the cache's sets."""
    line = 64 // np.dtype(dtype).itemsize
    return (-(-n_columns // line) | 1) * line


@parallel_kernel
def _add_squares(
    start: int,
    stop: int,
    thread: int,
    X: NDArray,
    centre: NDArray,
    squares: NDArray,
    size: int,
    scratch: NDArray,
    parts: NDArray,
) -> None:
    """Each part has the columns' sums and sums of squares, and under them any Gram matrix."""
    for task in range(start, stop):
        part, square = task // len(squares), squares[task % len(squares)]
        top, left, out = square[0, 0], square[1, 0], parts[part]
        height, width = square[0, 1] - top, square[1, 1] - left
        on_diagonal, end = top == left, min((part + 1) * size, len(X))
        n_strips = 1 if on_diagonal else 2
        of_top, of_left = scratch[thread, 0], scratch[thread, n_strips - 1]
        for first in range(part * size, end, _DEPTH):
            last = min(first + _DEPTH, end)
            if on_diagonal:
                _add_moments(X, first, last, top, top + height, centre, out)
            if len(out) == 2:
                continue
            for s in range(n_strips):
                _copy_centred(
                    X, first, last, square[s, 0], square[s, 1], centre, scratch[thread, s]
                )
            transposed, ahead = of_top[: last - first].T, 0
            for j in range(0, width, v.lanes(v.wide(scratch))):
                for i in range(j if on_diagonal else 0, height, TILE_ROWS):
                    for s in range(n_strips * (last + ahead < end and ahead < _DEPTH)):
                        prefetch_row(X, last + ahead, square[s, 0], square[s, 1])  # For later.
                    ahead += 1
                    sums = product_tile(transposed, tile_rows(i, height), of_left, j)
                    for r in range(TILE_ROWS):
                        if i + r < height:
                            accumulate(out, 2 + top + i + r, left + j, sums[r])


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
