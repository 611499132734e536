"""A @ B on all the allowed threads, without BLAS. No bit depends on their number."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, entry, is_dense, read_only
from skunsup._core.linalg.products import (
    TILE_ROWS,
    panel_width,
    prefetch_row,
    product_tile,
    tile_rows,
    whole_rows,
)
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.jit import by_type, inline

_BAND_ROWS = 20 * TILE_ROWS  # Rows that share one copy of some panels.
_CACHED_DEPTH = 192  # Of all those panels together, so that they stay in the first cache.
_PIECE = 64
_NOTHING = read_only(np.empty((0, 0)))

Affine = tuple[NDArray, NDArray]  # The scale and the offset. Either may have no rows.
Cell = tuple[int, int, int, int]  # Its top, bottom, left and right.


def product(
    A: Block,
    B: NDArray,
    *,
    scale: NDArray | None = None,
    offset: NDArray | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """A @ B * scale + offset, in the precision of B. A is dense or sparse.

    `scale` is a row. `offset` is a row or a matrix, which may be `out`. `out` is C-ordered, or a
    slice of the columns of such an array.
    """
    (n_rows, depth), n_columns, width = A.shape, B.shape[1], panel_width(B.dtype)
    out = aligned_empty((n_rows, n_columns), B.dtype) if out is None else out
    if not out.size:
        return out
    if isinstance(A, Csr):
        span, panels, cost = n_columns, (0, 0, width), len(A.data) * (SCALAR + STREAMED * n_columns)
    else:
        n_panels = min(-(-n_columns // width), 1 + _CACHED_DEPTH // max(depth, 1))
        span, panels = n_panels * width, (n_panels, depth, width)
        A, cost = read_only(whole_rows(A)), A.size * MULTIPLY_ADD * max(n_columns, width)
    n_cells = -(-n_rows // _BAND_ROWS) * -(-n_columns // span)
    tasks = plan(n_cells, (cost + (out.size + B.size) * STREAMED) / n_cells)
    scratch = empty_per_thread((n_threads_for(tasks), *panels), B.dtype)
    affine = _as_matrix(scale), _as_matrix(offset)
    _multiply_cells(tasks, A, read_only(B), affine, span, scratch, whole_rows(out))
    return out


def _as_matrix(values: NDArray | None) -> NDArray:
    return _NOTHING if values is None else read_only(values.reshape(-1, values.shape[-1]), float)


@parallel_kernel
def _multiply_cells(
    start: int,
    stop: int,
    thread: int,
    A: Block,
    B: NDArray,
    affine: Affine,
    span: int,
    scratch: NDArray,
    out: NDArray,
) -> None:
    """A cell of `out` is a band of rows and a `span` of columns."""
    n_spans = (B.shape[1] + span - 1) // span
    for cell in range(start, stop):
        top, left = cell // n_spans * _BAND_ROWS, cell % n_spans * span
        bounds = top, min(top + _BAND_ROWS, len(out)), left, min(left + span, B.shape[1])
        _multiply_cell(A, B, affine, bounds, slot_of(scratch, thread), out)


@by_type
def _multiply_cell(
    A: Block, B: NDArray, affine: Affine, cell: Cell, panels: NDArray, out: NDArray
) -> Any:
    return _multiply_dense_cell if is_dense(A) else _multiply_sparse_cell


def _multiply_dense_cell(
    A: NDArray, B: NDArray, affine: Affine, cell: Cell, panels: NDArray, out: NDArray
) -> None:
    (top, bottom, left, right), like = cell, v.wide(B)
    n_panels = (right - left + v.lanes(like) - 1) // v.lanes(like)
    for panel in range(n_panels):
        j = left + panel * v.lanes(like)
        for k in range(len(B)):
            v.store(panels, (panel, k, 0), v.load_first(B, (k, j), right - j, like))
    for first in range(top, bottom, TILE_ROWS):
        for panel in range(n_panels):
            j = left + panel * v.lanes(like)
            sums = _deep_product_tile(A, first, bottom, panels[panel])
            _write_tile(sums, affine, out, first, bottom, j, right - j)


@inline
def _deep_product_tile(A: NDArray, first: int, bottom: int, panel: NDArray) -> Any:
    """`product_tile`, a piece at a time. The same piece of the next rows arrives meanwhile."""
    s0 = s1 = s2 = s3 = s4 = s5 = v.wide(panel)
    for begin in range(0, len(panel), _PIECE):
        end = min(begin + _PIECE, len(panel))
        for i in range(first + TILE_ROWS, first + 2 * TILE_ROWS if len(panel) > _PIECE else 0):
            prefetch_row(A, i, begin, end)
        t = product_tile(A[:, begin:end], tile_rows(first, bottom), panel[begin:], 0)
        s0, s1, s2, s3, s4, s5 = s0 + t[0], s1 + t[1], s2 + t[2], s3 + t[3], s4 + t[4], s5 + t[5]
    return s0, s1, s2, s3, s4, s5


@inline
def _write_tile(
    sums: Any, affine: Affine, out: NDArray, first: int, bottom: int, j: int, count: int
) -> None:
    """`_write` for each row. What the rows share is loaded once."""
    (scale, offset), zeros = affine, v.splat(sums[0], 0.0)
    factors = v.load_first(scale, (0, j), count, zeros) if len(scale) else zeros + 1
    shifts = v.load_first(offset, (0, j), count, zeros) if len(offset) == 1 else zeros
    for r in range(TILE_ROWS):
        if first + r < bottom:
            if len(offset) > 1:
                shifts = v.load_first(offset, (first + r, j), count, zeros)
            v.store_first(out, (first + r, j), count, v.fma(sums[r], factors, shifts))


def _multiply_sparse_cell(
    A: Csr, B: NDArray, affine: Affine, cell: Cell, panels: NDArray, out: NDArray
) -> None:
    for i in range(cell[0], cell[1]):
        write_sparse_row(A, i, B, affine, out, i)


@inline
def write_sparse_row(A: Csr, i: int, B: NDArray, affine: Affine, out: NDArray, place: int) -> None:
    """Row i of the `product`, to `out[place]`. Each pass takes as many registers as it can fill."""
    j, two, four = 0, v.wide(B), v.wide(v.wide(B))
    while j + v.lanes(two) < B.shape[1]:
        _write(_sparse_row_times(A, i, B, j, four), affine, out, place, j, B.shape[1] - j)
        j += v.lanes(four)
    if j + v.lanes(B) < B.shape[1]:
        _write(_sparse_row_times(A, i, B, j, two), affine, out, place, j, B.shape[1] - j)
    elif j < B.shape[1]:
        _write(
            _sparse_row_times(A, i, B, j, v.splat(B, 0.0)), affine, out, place, j, B.shape[1] - j
        )


@inline
def _sparse_row_times(A: Csr, i: int, B: NDArray, j: int, sums: Any) -> Any:
    for position in range(A.indptr[i], A.indptr[i + 1]):
        k, value = entry(A, i, position)
        sums = v.fma(value, v.load_first(B, (k, j), B.shape[1] - j, sums), sums)
    return sums


@inline
def _write(sums: Any, affine: Affine, out: NDArray, i: int, j: int, count: int) -> None:
    scale, offset = affine
    if len(scale):
        sums *= v.load_first(scale, (0, j), count, sums)
    if len(offset):
        sums += v.load_first(offset, (min(i, len(offset) - 1), j), count, sums)
    v.store_first(out, (i, j), count, sums)
