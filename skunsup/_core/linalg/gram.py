"""X.T @ X on all the allowed threads. No bit depends on their number.

A task takes one square of the result and one part of the rows. Products are in the precision that
the caller names, and are summed in float64 every `_DEPTH` rows, so long tables lose nothing.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import Csr, entry, read_only
from skunsup._core.data.conversion import FEW_ENTRIES
from skunsup._core.linalg.products import (
    TILE_ROWS,
    accumulate,
    panel_width,
    prefetch_row,
    product_tile,
    tile_rows,
)
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel, sum_of_parts
from skunsup._core.parallel.per_thread import slot_of, zeros_per_thread
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import add, allowed_threads
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import inline, kernel

_DEPTH, _STRIP_BYTES = 128, 3200  # A square's two factors fit in the second cache.
_PART_ENTRIES = 2**22  # All the squares read a part, so it should stay in the third cache.
_MOST_PARTS = 64
_WIDE = 512  # With so many columns, the squares of a single part keep the threads busy.
_GROUP_ROWS = 8  # Rows that are read side by side.


class GramSums(NamedTuple):
    """Of X - centre, in float64. Those of several blocks add up."""

    lower: NDArray  # The Gram matrix. Above the diagonal it is arbitrary.
    sums: NDArray
    squares: NDArray  # The diagonal, from float64 products.


def gram_product(X: NDArray, centre: NDArray, dtype: DTypeLike) -> GramSums:
    """For dense rows. X and `centre` must be exact in `dtype`."""
    (n_rows, n_features), X = X.shape, read_only(X)
    if X.size <= FEW_ENTRIES:
        return _sum_few(X, centre)
    fold = panel_width(dtype) // n_features
    if fold < 2 or n_rows < fold * _DEPTH:
        return _sum_squares(X, centre, n_features, dtype)
    # Short rows would leave most lanes empty. Side by side, they give blocks on the diagonal.
    n_folded, width = n_rows - n_rows % fold, fold * n_features
    folded = _sum_squares(X[:n_folded].reshape(-1, width), np.tile(centre, fold), width, dtype)
    lower = np.einsum("aiaj->ij", folded.lower.reshape(fold, n_features, fold, n_features))
    sums, squares = (values.reshape(fold, -1).sum(axis=0) for values in folded[1:])
    return add(GramSums(lower, sums, squares), _sum_few(X[n_folded:], centre))


def _sum_few(X: NDArray, centre: NDArray) -> GramSums:
    deviations = np.subtract(X, centre, dtype=np.float64)
    gram = deviations.T @ deviations
    return GramSums(gram, deviations.sum(axis=0), gram.diagonal().copy())


def column_sums(X: NDArray, centre: NDArray) -> GramSums:
    """Like `gram_product`, with an empty matrix."""
    return _sum_squares(X, centre, 0, X.dtype)


def _sum_squares(X: NDArray, centre: NDArray, height: int, dtype: DTypeLike) -> GramSums:
    n_rows, n_features = X.shape
    shape = 2 + height, _spread_over_cache(n_features + -n_features % panel_width(dtype), float)
    row_cost = n_features * (height / 2 * MULTIPLY_ADD + STREAMED)
    n_parts = plan(n_rows, row_cost, overhead=SCALAR * shape[0] * shape[1]).n_tasks
    n_parts = min(n_parts, _MOST_PARTS, math.ceil((_WIDE / max(height, 1)) ** 2))
    parts = aligned_zeros((n_parts, *shape), float)
    n_rounds = -(-n_rows // (n_parts * max(_PART_ENTRIES // n_features, 8 * _DEPTH)))
    size = -(-n_rows // (n_rounds * n_parts))

    n_shares = min(allowed_threads(), plan(n_rows, row_cost).n_tasks) / n_parts
    side = _side(n_features, n_shares, dtype) if height else n_features
    strips = [(left, min(left + side, n_features)) for left in range(0, n_features, side)]
    squares = [*combinations(strips[::-1], 2), *zip(strips, strips, strict=True)]
    squares.sort(key=lambda s: (s[0][0] - s[0][1]) * (1 + (s[0] != s[1])))  # The costliest first.
    tasks = plan(n_parts * len(squares), size * row_cost / len(squares), most=1)
    tile = min(size, _DEPTH) if height else 0, _spread_over_cache(side, dtype)
    scratch = zeros_per_thread((n_threads_for(tasks), min(len(strips), 2), *tile), dtype)
    X, centre, bounds = read_only(X), read_only(centre, float), np.array(squares, np.int64)
    for first in range(0, n_rows, n_parts * size):
        _add_squares(tasks, X[first : first + n_parts * size], centre, bounds, size, scratch, parts)
    totals = (sum_of_parts(parts).copy() if n_parts > 1 else parts[0])[:, :n_features]
    return GramSums(totals[2:], totals[0], totals[1])


def _side(n_features: int, n_shares: float, dtype: DTypeLike) -> int:
    """Large squares copy least, so there are only enough of them for so many threads to share.

    Their size changes no bit of the lower triangle.
    """
    n_strips = math.ceil(n_shares) if n_shares <= 2 else math.ceil(2 * n_shares**0.5)
    n_strips = max(n_strips, math.ceil(n_features * np.dtype(dtype).itemsize / _STRIP_BYTES))
    side = math.ceil(n_features / n_strips)
    return side + -side % panel_width(dtype)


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
    """A square is the start and stop of its rows, and those of its columns.

    Each part has the columns' sums and sums of squares, and under them any Gram matrix.
    """
    for task in range(start, stop):
        part, square = task // len(squares), squares[task % len(squares)]
        top, left, out = square[0, 0], square[1, 0], parts[part]
        height, width = square[0, 1] - top, square[1, 1] - left
        on_diagonal, end = top == left, min((part + 1) * size, len(X))
        n_strips = 1 if on_diagonal else 2
        centred = slot_of(scratch, thread)
        of_top, of_left = centred[0], centred[n_strips - 1]
        panel, line = v.lanes(v.wide(scratch)), 64 // X.itemsize
        n_lines = 1 + (3 - n_strips) * _DEPTH * TILE_ROWS * panel // (line * height)
        for first in range(part * size, end, _DEPTH):
            last = min(first + _DEPTH, end)
            for s in range(n_strips):
                _centre(X, first, last, square[s], centre, centred[s], on_diagonal, out)
            if len(out) == 2:
                continue
            transposed, ahead, column = of_top[: last - first].T, last, 0
            for j in range(0, width, panel):
                for i in range(j if on_diagonal else 0, height, TILE_ROWS):
                    for _ in range(n_lines * (ahead < last + _DEPTH)):  # Of the next rows.
                        v.prefetch(X, (ahead, top + column))
                        v.prefetch(X, (ahead, left + column))
                        column += line
                        if column >= width:
                            ahead, column = ahead + 1, 0
                    for r in range(TILE_ROWS):
                        prefetch_row(out, 2 + top + i + r, left + j, left + j + panel)
                    sums = product_tile(transposed, tile_rows(i, height), of_left, j)
                    for r in range(TILE_ROWS):
                        if i + r < height:
                            accumulate(out, 2 + top + i + r, left + j, sums[r])


@inline
def _centre(
    X: NDArray,
    first: int,
    last: int,
    strip: NDArray,
    centre: NDArray,
    tile: NDArray,
    adds_moments: bool,
    out: NDArray,
) -> None:
    """Copy these rows of a strip, minus the centre, to the tile if that has any rows."""
    left, right = strip[0], strip[1]
    for group in range(first, last, _GROUP_ROWS):
        for j in range(left, right, v.lanes(tile)):
            middle = v.load_first(centre, j, len(centre) - j, tile)
            exact = v.convert(middle, out)
            sums = squares = v.splat(exact, 0.0)
            for i in range(group, min(group + _GROUP_ROWS, last)):
                x = v.load_first(X, (i, j), right - j, middle)
                if len(tile):
                    v.store(tile, (i - first, j - left), x - middle)
                if adds_moments:
                    v.prefetch(X, (i + _GROUP_ROWS, j))
                    deviation = v.convert(x, out) - exact
                    sums, squares = sums + deviation, v.fma(deviation, deviation, squares)
            if adds_moments:
                accumulate(out, 0, j, sums)
                accumulate(out, 1, j, squares)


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
