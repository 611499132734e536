"""A @ B on all the allowed threads, without BLAS. No bit depends on their number."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, entry, is_dense, read_only, stored_values
from skunsup._core.linalg.products import (
    TILE_ROWS,
    panel_width,
    product_tile,
    tile_rows,
)
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import by_type, inline

_BAND_ROWS = 20 * TILE_ROWS  # Rows that share one copy of some panels.
_CACHED_DEPTH = 192  # Of all those panels together, so that they stay in the first cache.
_NOTHING = read_only(np.empty(0))


def product(
    A: Block,
    B: NDArray,
    *,
    scale: NDArray | None = None,
    offset: NDArray | None = None,
    out: NDArray | None = None,
) -> NDArray:
    """A @ B * scale + offset, in the precision of B. A is dense or sparse, and `out` C-ordered."""
    (n_rows, depth), n_columns, width = A.shape, B.shape[1], panel_width(B.dtype)
    out = np.empty((n_rows, n_columns), B.dtype) if out is None else out
    if not out.size:
        return out
    if isinstance(A, Csr):
        span, panels = n_columns, (0, 0, width)
        entry_cost = SCALAR / width + STREAMED
    else:
        A, n_panels = read_only(A), min(-(-n_columns // width), 1 + _CACHED_DEPTH // max(depth, 1))
        span, panels = n_panels * width, (n_panels, depth, width)
        entry_cost = MULTIPLY_ADD
    n_cells = -(-n_rows // _BAND_ROWS) * -(-n_columns // span)
    cost = n_columns * (stored_values(A).size * entry_cost + n_rows * STREAMED) + B.size * STREAMED
    tasks = plan(n_cells, cost / n_cells)
    scratch = aligned_zeros((n_threads_for(tasks), *panels), B.dtype)
    affine = tuple(_NOTHING if row is None else read_only(row, float) for row in (scale, offset))
    _multiply_cells(tasks, A, read_only(B), affine, span, scratch, out)
    return out


@parallel_kernel
def _multiply_cells(
    start: int,
    stop: int,
    thread: int,
    A: Block,
    B: NDArray,
    affine: tuple[NDArray, NDArray],
    span: int,
    scratch: NDArray,
    out: NDArray,
) -> None:
    """A cell of `out` is a band of rows and a `span` of columns."""
    n_spans = (out.shape[1] + span - 1) // span
    for cell in range(start, stop):
        top, left = cell // n_spans * _BAND_ROWS, cell % n_spans * span
        bounds = top, min(top + _BAND_ROWS, len(out)), left, min(left + span, out.shape[1])
        _multiply_cell(A, B, affine, bounds, scratch[thread], out)


@by_type
def _multiply_cell(
    A: Block, B: NDArray, affine: Any, bounds: Any, panels: NDArray, out: NDArray
) -> Any:
    def dense(
        A: Block, B: NDArray, affine: Any, bounds: Any, panels: NDArray, out: NDArray
    ) -> None:
        (top, bottom, left, right), like = bounds, v.wide(B)
        n_panels = (right - left + v.lanes(like) - 1) // v.lanes(like)
        for k in range(len(B)):
            for panel in range(n_panels):
                j = left + panel * v.lanes(like)
                v.store(panels, (panel, k, 0), v.load_first(B, (k, j), right - j, like))
        for first in range(top, bottom, TILE_ROWS):
            rows = tile_rows(first, bottom)
            for panel in range(n_panels):
                j, sums = left + panel * v.lanes(like), product_tile(A, rows, panels[panel], 0)
                scale, offset = _load_affine(affine, j, like)
                for r in range(TILE_ROWS):
                    v.store_first(out, (rows[r], j), right - j, v.fma(sums[r], scale, offset))

    def sparse(
        A: Block, B: NDArray, affine: Any, bounds: Any, panels: NDArray, out: NDArray
    ) -> None:
        top, bottom, left, right = bounds
        for i in range(top, bottom):
            for j in range(left, right, v.lanes(v.wide(B))):
                if right - j > v.lanes(B):
                    _multiply_sparse_row(A, i, B, j, affine, v.wide(B), out)
                else:
                    _multiply_sparse_row(A, i, B, j, affine, v.splat(B, 0.0), out)

    return dense if is_dense(A) else sparse


@inline
def _multiply_sparse_row(
    A: Block, i: int, B: NDArray, j: int, affine: Any, zeros: Any, out: NDArray
) -> None:
    sums, count = zeros, B.shape[1] - j
    for position in range(A.indptr[i], A.indptr[i + 1]):
        k, value = entry(A, i, position)
        sums = v.fma(value, v.load_first(B, (k, j), count, zeros), sums)
    scale, offset = _load_affine(affine, j, zeros)
    v.store_first(out, (i, j), count, v.fma(sums, scale, offset))


@inline
def _load_affine(affine: tuple[NDArray, NDArray], j: int, zeros: Any) -> Any:
    scale, offset = affine
    factors = v.load_first(scale, j, len(scale) - j, zeros) if len(scale) else zeros + 1
    return factors, v.load_first(offset, j, len(offset) - j, zeros)
