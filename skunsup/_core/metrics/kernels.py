"""Sums over the columns of a gap between all pairs of rows, exact at any offset."""

from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from skunsup._core.data.blocks import Csr, entry
from skunsup._core.linalg.products import TILE_ROWS, tile_rows
from skunsup._core.simd.jit import by_type, inline, kernel
from skunsup._core.simd.vectors import fma, lanes, load, store_first, where, wide

Kind = int | None
SQUARED, ABSOLUTE, UNEQUAL = None, True, 0  # Of different types, so that each is compiled apart.

_CANCELLED = 1e-4  # A difference under this share of its terms has lost too many digits.


@by_type
def _add_gap(sums: Any, gap: Any, kind: Kind) -> Any:
    if isinstance(kind, types.NoneType):
        return lambda sums, gap, kind: fma(gap, gap, sums)
    if isinstance(kind, types.Boolean):
        return lambda sums, gap, kind: sums + abs(gap)
    return lambda sums, gap, kind: where(gap != 0.0, sums + 1.0, sums)


@inline
def gap_tile(X: NDArray, rows: Any, panel: NDArray, kind: Kind) -> Any:
    """From any six rows of X to the points in the columns of a panel: six `wide` vectors."""
    i0, i1, i2, i3, i4, i5 = rows
    s0 = s1 = s2 = s3 = s4 = s5 = wide(panel)
    for k in range(X.shape[1]):
        y = load(panel, (k, 0), s0)
        s0, s1 = _add_gap(s0, y - X[i0, k], kind), _add_gap(s1, y - X[i1, k], kind)
        s2, s3 = _add_gap(s2, y - X[i2, k], kind), _add_gap(s3, y - X[i3, k], kind)
        s4, s5 = _add_gap(s4, y - X[i4, k], kind), _add_gap(s5, y - X[i5, k], kind)
    return s0, s1, s2, s3, s4, s5


@kernel
def dense_gaps(X: NDArray, panels: NDArray, kind: Kind, out: NDArray) -> None:
    """From the rows of X to those of Y, given as `panels = pack(Y.T, np.float64)`."""
    n_rows, width = len(X), lanes(wide(panels))
    for first in range(0, n_rows, 8 * TILE_ROWS):
        for panel in range(len(panels)):
            column = panel * width
            for start in range(first, min(first + 8 * TILE_ROWS, n_rows), TILE_ROWS):
                rows = tile_rows(start, n_rows)
                sums = gap_tile(X, rows, panels[panel], kind)
                for r in range(TILE_ROWS):
                    store_first(out, (rows[r], column), out.shape[1] - column, sums[r])


@by_type
def _size(gap: float, kind: Kind) -> Any:
    if isinstance(kind, types.NoneType):
        return lambda gap, kind: gap * gap
    if isinstance(kind, types.Boolean):
        return lambda gap, kind: abs(gap)
    return lambda gap, kind: 1.0 if gap != 0.0 else 0.0


@kernel
def sparse_gaps(
    X: Csr,
    x_means: NDArray,
    Y: Csr,
    y_means: NDArray,
    y_columns: Csr,
    kind: Kind,
    y_sizes: NDArray,
    out: NDArray,
) -> None:
    """From the rows of X to those of Y, at the cost of the entries that they share.

    Each row counts less its entry in `means`, which is zero or, for squares, the row's own mean.
    `y_columns` is Y transposed. `y_sizes` is scratch, and like `out` it starts at zero.
    """
    for k in range(Y.shape[0]):
        for position in range(Y.indptr[k], Y.indptr[k + 1]):
            y_sizes[k] += _size(entry(Y, k, position)[1], kind)
    for i in range(X.shape[0]):
        shared, x_size = out[i], 0.0
        for position in range(X.indptr[i], X.indptr[i + 1]):
            j, x = entry(X, i, position)
            x_size += _size(x, kind)
            for other in range(y_columns.indptr[j], y_columns.indptr[np.int64(j) + 1]):
                k, y = entry(y_columns, j, other)
                shared[k] += _size(x, kind) + _size(y, kind) - _size(x - y, kind)
        for m in range(Y.shape[0]):
            sizes, shift = x_size + y_sizes[m], x_means[i] - y_means[m]
            shared[m] = sizes - shared[m] - X.shape[1] * shift * shift
            if shared[m] < _CANCELLED * sizes:
                shared[m] = _direct_gap(X, i, Y, m, shift, kind)


@inline
def _direct_gap(X: Csr, i: int, Y: Csr, k: int, shift: float, kind: Kind) -> float:
    p, q, result, n_untouched = X.indptr[i], Y.indptr[k], 0.0, X.shape[1]
    while p < X.indptr[i + 1] or q < Y.indptr[k + 1]:
        x_column = X.indices[p] if p < X.indptr[i + 1] else X.shape[1]
        y_column = Y.indices[q] if q < Y.indptr[k + 1] else X.shape[1]
        x = X.data[p] if x_column <= y_column else 0.0
        y = Y.data[q] if y_column <= x_column else 0.0
        result += _size(x - y - shift, kind)
        p, q = p + (x_column <= y_column), q + (y_column <= x_column)
        n_untouched -= 1
    return result + n_untouched * _size(shift, kind)
