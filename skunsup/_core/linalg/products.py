"""The register tile that matrix products are built on, for dense and sparse rows."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from skunsup._core.data.blocks import Block, entry, is_dense
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import by_type, inline
from skunsup._core.simd.vectors import (
    REGISTER_BYTES,
    convert,
    fma,
    is_single,
    load,
    prefetch,
    store,
    wide,
)

TILE_ROWS = 6  # Twelve registers of sums: enough to hide latency, and few enough for AVX2.


def panel_width(dtype: DTypeLike) -> int:
    """The lanes of `wide(dtype)`."""
    return 2 * REGISTER_BYTES // np.dtype(dtype).itemsize


def padded_zeros(n_rows: int, n_columns: int, dtype: DTypeLike) -> NDArray:
    """Aligned zeros, with the columns rounded up to whole panels."""
    return aligned_zeros((n_rows, n_columns + -n_columns % panel_width(dtype)), dtype)


def whole_rows(view: NDArray) -> NDArray:
    """A C-ordered array whose first columns are `view`. The other columns must not be touched.

    A slice of columns then needs no copy, and no kernel compiled for its layout.
    """
    n_columns, is_uneven = divmod(view.strides[0], view.itemsize)
    is_slice = view.strides[1] == view.itemsize and n_columns > view.shape[1] and not is_uneven
    if is_slice and view.flags.aligned:
        return as_strided(view, (len(view), n_columns))
    return np.ascontiguousarray(view)


def pack(B: NDArray, dtype: DTypeLike) -> NDArray:
    """The columns of B in zero-padded panels, of shape (n_panels, len(B), panel_width)."""
    width, (depth, n_columns) = panel_width(dtype), B.shape
    n_whole, n_left = divmod(n_columns, width)
    panels = aligned_zeros((n_whole + (n_left > 0), depth, width), dtype)
    if n_whole:
        panels[:n_whole] = B[:, : n_whole * width].reshape(depth, n_whole, width).swapaxes(0, 1)
    if n_left:
        panels[-1, :, :n_left] = B[:, -n_left:]
    return panels


@inline
def tile_rows(start: int, stop: int) -> Any:
    """The six rows from `start`. Past `stop` the last one repeats, so tails need no other code."""
    last = stop - 1
    return (
        start,
        min(start + 1, last),
        min(start + 2, last),
        min(start + 3, last),
        min(start + 4, last),
        min(start + 5, last),
    )


@inline
def _sparse_row_product(A: Block, i: int, B: NDArray, column: int) -> Any:
    sums = wide(B)
    for position in range(A.indptr[i], A.indptr[i + 1]):
        k, value = entry(A, i, position)
        sums = fma(value, load(B, (k, column), sums), sums)
    return sums


@by_type
def product_tile(A: Block, rows: Any, B: NDArray, column: int) -> Any:
    """Any six rows of A times the panel of B from `column`: six `wide(B)` vectors."""

    def dense(A: Block, rows: Any, B: NDArray, column: int) -> Any:
        i0, i1, i2, i3, i4, i5 = rows
        s0 = s1 = s2 = s3 = s4 = s5 = wide(B)
        for k in range(A.shape[1]):
            b = load(B, (k, column), s0)
            s0, s1, s2 = fma(A[i0, k], b, s0), fma(A[i1, k], b, s1), fma(A[i2, k], b, s2)
            s3, s4, s5 = fma(A[i3, k], b, s3), fma(A[i4, k], b, s4), fma(A[i5, k], b, s5)
        return s0, s1, s2, s3, s4, s5

    def sparse(A: Block, rows: Any, B: NDArray, column: int) -> Any:
        return (
            _sparse_row_product(A, rows[0], B, column),
            _sparse_row_product(A, rows[1], B, column),
            _sparse_row_product(A, rows[2], B, column),
            _sparse_row_product(A, rows[3], B, column),
            _sparse_row_product(A, rows[4], B, column),
            _sparse_row_product(A, rows[5], B, column),
        )

    return dense if is_dense(A) else sparse


@inline
def prefetch_row(X: NDArray, i: int, left: int, right: int) -> None:
    for j in range(left, right, 16 if is_single(X) else 8):
        prefetch(X, (i, j))


@inline
def accumulate(out: NDArray, i: int, column: int, x: Any) -> None:
    x = convert(x, out)
    store(out, (i, column), x + load(out, (i, column), x))
