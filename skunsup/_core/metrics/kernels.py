"""sum_k f(x_k - y_k) for all pairs of rows x and y, exact at any offset.

f is the square, the absolute value, or whether the difference is not zero. Dense rows also have
the largest absolute difference and, as integers, the number of bits that differ.
"""

from collections.abc import Callable

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from skunsup._core.data.blocks import Csr, entry
from skunsup._core.linalg.products import TILE_ROWS, tile_rows
from skunsup._core.metrics.euclidean import CANCELLED
from skunsup._core.simd import vectors as v
from skunsup._core.simd.emitter import Emitter, Vector, first_vector, llvm_suffix, returns
from skunsup._core.simd.jit import by_type, inline, kernel

Kind = float | None
# Of different types, so that each is compiled apart.
SQUARED, ABSOLUTE, UNEQUAL, MAXIMUM = None, True, 0, 0.0


@returns(first_vector)
def _differing_bits(e: Emitter) -> ir.Value:
    return e.call(f"ctpop.{llvm_suffix(e.result)}", e.llvm(e.result), e.builder.xor(*e.operands()))


@by_type
def add_term(sums: Vector, y: Vector, x: Vector | float, kind: Kind) -> Callable[..., Vector]:
    if isinstance(sums.dtype, types.Integer):
        return lambda sums, y, x, kind: sums + _differing_bits(y, x)
    if isinstance(kind, types.NoneType):
        return lambda sums, y, x, kind: v.fma(y - x, y - x, sums)
    if isinstance(kind, types.Boolean):
        return lambda sums, y, x, kind: sums + abs(y - x)
    if isinstance(kind, types.Float):
        return lambda sums, y, x, kind: v.maximum(sums, abs(y - x))
    return lambda sums, y, x, kind: v.where(y != x, sums + 1.0, sums)


@inline
def distance_tile(
    X: NDArray, rows: tuple[int, ...], panel: NDArray, kind: Kind
) -> tuple[Vector, ...]:
    """From any six rows of X to the points in the columns of a panel: six `wide` vectors."""
    i0, i1, i2, i3, i4, i5 = rows
    s0 = s1 = s2 = s3 = s4 = s5 = v.wide(panel)
    for k in range(X.shape[1]):
        y = v.load(panel, (k, 0), s0)
        s0, s1 = add_term(s0, y, X[i0, k], kind), add_term(s1, y, X[i1, k], kind)
        s2, s3 = add_term(s2, y, X[i2, k], kind), add_term(s3, y, X[i3, k], kind)
        s4, s5 = add_term(s4, y, X[i4, k], kind), add_term(s5, y, X[i5, k], kind)
    return s0, s1, s2, s3, s4, s5


@kernel
def dense_distances(X: NDArray, panels: NDArray, kind: Kind, out: NDArray) -> None:
    """From the rows of X to those of Y, given as `panels = pack(Y.T, X.dtype)`."""
    n_rows, width = len(X), v.lanes(v.wide(panels))
    for first in range(0, n_rows, 8 * TILE_ROWS):
        for panel in range(len(panels)):
            column = panel * width
            for start in range(first, min(first + 8 * TILE_ROWS, n_rows), TILE_ROWS):
                rows = tile_rows(start, n_rows)
                sums = distance_tile(X, rows, panels[panel], kind)
                for r in range(TILE_ROWS):
                    v.store_first(out, (rows[r], column), out.shape[1] - column, sums[r])


@by_type
def _term(diff: float, kind: Kind) -> Callable[..., float]:
    if isinstance(kind, types.NoneType):
        return lambda diff, kind: diff * diff
    if isinstance(kind, types.Boolean):
        return lambda diff, kind: abs(diff)
    return lambda diff, kind: 1.0 if diff != 0.0 else 0.0


@kernel
def sparse_distances(
    X: Csr,
    x_means: NDArray,
    Y: Csr,
    y_means: NDArray,
    y_columns: Csr,
    kind: Kind,
    y_norms: NDArray,
    out: NDArray,
) -> None:
    """From the rows of X to those of Y, at the cost of the entries that they share.

    sum f(x - y) = sum f(x) + sum f(y) - sum over shared entries of (f(x) + f(y) - f(x - y)).
    A row's entry in `means` is subtracted from it. That is zero or, for squares, the row's mean.
    `y_columns` is Y transposed. `y_norms` is scratch, and like `out` it starts at zero.
    """
    for k in range(Y.shape[0]):
        for position in range(Y.indptr[k], Y.indptr[k + 1]):
            y_norms[k] += _term(entry(Y, k, position)[1], kind)
    for i in range(X.shape[0]):
        shared, x_norm = out[i], 0.0
        for position in range(X.indptr[i], X.indptr[i + 1]):
            j, x = entry(X, i, position)
            x_norm += _term(x, kind)
            for other in range(y_columns.indptr[j], y_columns.indptr[np.int64(j) + 1]):
                k, y = entry(y_columns, j, other)
                shared[k] += _term(x, kind) + _term(y, kind) - _term(x - y, kind)
        for m in range(0, len(shared), v.lanes(out)):
            n = len(shared) - m
            norms, shift = (
                x_norm + v.load_first(y_norms, m, n),
                x_means[i] - v.load_first(y_means, m, n),
            )
            sums = norms - v.load_first(shared, m, n) - shift * shift * X.shape[1]
            v.store_first(shared, m, n, sums)
            cancelled = v.bits((sums < norms * CANCELLED) & (v.iota(sums) < n))
            while cancelled:
                row, cancelled = m + v.lowest_bit(cancelled), cancelled & (cancelled - 1)
                shared[row] = _measure_directly(X, i, Y, row, x_means[i] - y_means[row], kind)


@inline
def _measure_directly(X: Csr, i: int, Y: Csr, k: int, shift: float, kind: Kind) -> float:
    p, q, result, n_untouched = X.indptr[i], Y.indptr[k], 0.0, X.shape[1]
    while p < X.indptr[i + 1] or q < Y.indptr[k + 1]:
        x_column = X.indices[p] if p < X.indptr[i + 1] else X.shape[1]
        y_column = Y.indices[q] if q < Y.indptr[k + 1] else X.shape[1]
        x = X.data[p] if x_column <= y_column else 0.0
        y = Y.data[q] if y_column <= x_column else 0.0
        result += _term(x - y - shift, kind)
        p, q = p + (x_column <= y_column), q + (y_column <= x_column)
        n_untouched -= 1
    return result + n_untouched * _term(shift, kind)
