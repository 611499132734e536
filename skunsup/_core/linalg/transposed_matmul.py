"""A.T @ W on all the allowed threads, without BLAS. No bit depends on their number."""

import numpy as np
from numpy.typing import NDArray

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
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.jit import inline

_DEPTH = 32  # Rows whose products are summed before they are added in float64.
_AHEAD = 32  # Columns. The hardware does not prefetch so many rows at once.
_STRIP_BYTES = 2**10  # Shorter pieces of rows come slowly from memory.


def transposed_product(A: Block, W: NDArray) -> NDArray:
    """A.T @ W in float64, for dense or sparse A. Dense products are in the precision of W."""
    (n_rows, height), count = A.shape, W.shape[1]
    if not (n_rows and height and count):
        return np.zeros((height, count))
    if isinstance(A, Csr):
        padded = count + -count % (panel_width(float) // 2)
        row_cost = (1 + len(A.data) / n_rows) * (SCALAR + STREAMED * count)
        tasks = plan(n_rows, row_cost, overhead=2 * STREAMED * height * count)
        parts = aligned_empty((tasks.n_tasks, height, padded), float)
        _add_sparse_rows(tasks, A, read_only(W), tasks.size, parts)
        return sum_of_parts(parts)[:, :count]

    # A task takes one strip of A's columns, and one part of its rows.
    padded = count + -count % panel_width(W.dtype)
    n_strips = 1 << (height * A.itemsize // (2 * _STRIP_BYTES)).bit_length()
    row_cost = (height + TILE_ROWS) * (STREAMED + MULTIPLY_ADD * padded)
    by_rows = plan(n_rows, row_cost, overhead=2 * SCALAR * height * padded)
    tasks = plan(by_rows.n_tasks * n_strips, by_rows.size * row_cost / n_strips)
    parts = aligned_empty((by_rows.n_tasks, height, padded), float)
    scratch = empty_per_thread((n_threads_for(tasks), _DEPTH, padded), W.dtype)
    _add_strips(
        tasks, read_only(whole_rows(A)), read_only(W), by_rows.size, n_strips, scratch, parts
    )
    return sum_of_parts(parts)[:, :count]


def weighted_sum(weights: NDArray, W: NDArray) -> NDArray:
    """weights @ W in float64. A tile of `transposed_product` would be mostly empty."""
    tasks = plan(len(W), SCALAR + STREAMED * W.shape[1])
    parts = np.empty((tasks.n_tasks, W.shape[1]))
    _add_weighted_rows(tasks, read_only(weights, float), read_only(W), tasks.size, parts)
    return parts.sum(axis=0)


@parallel_kernel
def _add_weighted_rows(
    start: int, stop: int, thread: int, weights: NDArray, W: NDArray, size: int, parts: NDArray
) -> None:
    for j in range(0, W.shape[1], v.lanes(v.wide(parts))):
        sums, left = v.wide(parts), W.shape[1] - j
        for i in range(start, stop):
            sums = v.fma(weights[i], v.load_first(W, (i, j), left, sums), sums)
        v.store_first(parts, (start // size, j), left, sums)


@parallel_kernel
def _add_strips(
    start: int,
    stop: int,
    thread: int,
    A: NDArray,
    W: NDArray,
    size: int,
    n_strips: int,
    scratch: NDArray,
    parts: NDArray,
) -> None:
    padded, like, height = slot_of(scratch, thread), v.wide(W), parts.shape[1]
    for task in range(start, stop):
        part, strip = task // n_strips, task % n_strips
        top, bottom = strip * height // n_strips, (strip + 1) * height // n_strips
        out, end = parts[part], min((part + 1) * size, len(A))
        _clear(out, top, bottom)
        for first in range(part * size, end, _DEPTH):
            last = min(first + _DEPTH, end)
            for i in range(first, last):
                for j in range(0, W.shape[1], v.lanes(like)):
                    v.store(padded, (i - first, j), v.load_first(W, (i, j), W.shape[1] - j, like))
            transposed = A[first:last].T
            for i in range(top, bottom, TILE_ROWS):
                wraps = i + _AHEAD >= bottom  # To the start of the strip's next rows.
                for row in range(first + wraps * _DEPTH, last + wraps * _DEPTH):
                    v.prefetch(A, (row, i + _AHEAD - wraps * (bottom - top)))
                for j in range(0, W.shape[1], v.lanes(like)):
                    sums = product_tile(transposed, tile_rows(i, bottom), padded, j)
                    for r in range(TILE_ROWS):
                        if i + r < bottom:
                            accumulate(out, i + r, j, sums[r])


@parallel_kernel
def _add_sparse_rows(
    start: int, stop: int, thread: int, A: Csr, W: NDArray, size: int, parts: NDArray
) -> None:
    out = parts[start // size]
    _clear(out, 0, len(out))
    for i in range(start, stop):
        for column in range(0, W.shape[1], v.lanes(out)):
            w = v.load_first(W, (i, column), W.shape[1] - column, out)
            for position in range(A.indptr[i], A.indptr[i + 1]):
                j, value = entry(A, i, position)
                v.store(out, (j, column), v.fma(value, w, v.load(out, (j, column))))


@inline
def _clear(out: NDArray, top: int, bottom: int) -> None:
    for i in range(top, bottom):
        for j in range(0, out.shape[1], v.lanes(out)):
            v.store(out, (i, j), v.splat(out, 0.0))
