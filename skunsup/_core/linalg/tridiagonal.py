"""The largest eigenpairs of a symmetric matrix, through its tridiagonal form T = Q.T @ A @ Q.

Each pair has a SIMD lane of its own, and threads share the pairs. LAPACK would find them one after
another, and wait for every division.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eig_banded, lapack

from skunsup._core.linalg.householder import Tridiagonal
from skunsup._core.linalg.products import panel_width
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline

_N_LANES = 2 * panel_width(float)  # In four registers, which wait for their divisions together.
_N_HALVINGS = 68  # Past the last bit of an eigenvalue that is 1e-4 of the largest.
_TINY = 1e-140  # In place of a zero that would be divided, or divided by.
_MOST_OVERLAP = 1e-8  # One correction squares it.
_HARMLESS_OVERLAP = 5e-14  # A bound, which is seldom reached within a factor of ten.
# Eigenvalues of T near x that differ by under _LEAST_GAP sqrt(x) + _TIED get overlapping vectors.
_LEAST_GAP, _TIED = 5e-8, 3e-12
_MOST_CLOSE = 0.25  # With a larger share of those, divide and conquer is quicker.
_MOST_RESIDUAL = 4e-15


def largest_eigenvalues(T: Tridiagonal, count: int) -> NDArray:
    """In falling order."""
    values, cost = np.empty(count), _N_HALVINGS * len(T.diagonal) * SCALAR / 2
    _bisect(plan(count, cost, multiple=_N_LANES), T.diagonal, T.off_diagonal, values)
    return values * T.unit


def eigenvectors(T: Tridiagonal, values: NDArray) -> NDArray:
    """Those of A, as rows, for its largest eigenvalues."""
    size, count, values = len(T.diagonal), len(values), values / T.unit
    is_close = np.zeros(count + 1, bool)  # To the value before.
    is_close[1:-1] = values[:-1] - values[1:] < _LEAST_GAP * np.sqrt(np.abs(values[1:])) + _TIED
    close = np.flatnonzero(is_close[:-1] | is_close[1:])
    if len(close) <= _MOST_CLOSE * size:
        vectors, residuals = _find(T, values)
        if len(close):
            given = _by_inverse_iteration(T, values[close])
            vectors[:, close], residuals[close] = _find(T, values[close], given)
        if (rows := _orthogonalised(vectors, values, residuals)) is not None:
            return rows
    bands = np.stack([T.diagonal, np.append(T.off_diagonal, 0)])
    return _find(T, values, eig_banded(bands, lower=True)[1][:, : -count - 1 : -1])[0].T.copy()


def _find(T: Tridiagonal, values: NDArray, given: NDArray | None = None) -> tuple[NDArray, NDArray]:
    """Eigenvectors of A as columns, from any `given` ones z of T, and the lengths of T z - x z."""
    size, count = len(T.diagonal), len(values)
    vectors = np.empty((size, count)) if given is None else np.ascontiguousarray(given)
    tasks, residuals = plan(count, size**2 * STREAMED / 4, multiple=_N_LANES), np.empty(count)
    scratch = empty_per_thread((n_threads_for(tasks), 2, size, _N_LANES), float)
    _find_vectors(tasks, T, values, given is not None, scratch, vectors, residuals)
    return vectors, residuals


def _by_inverse_iteration(T: Tridiagonal, values: NDArray) -> NDArray:
    """Eigenvectors of T. LAPACK keeps those of equal values orthogonal."""
    size = len(T.diagonal)
    one_block = np.ones(size, np.int32), np.full(size, size, np.int32)
    return lapack.dstein(T.diagonal, T.off_diagonal, values[::-1], *one_block)[0][:, ::-1]


def _orthogonalised(V: NDArray, values: NDArray, residuals: NDArray) -> NDArray | None:
    """Gram-Schmidt to first order, or None if that is not enough.

    Two columns overlap by at most the sum of their residuals over the gap between their values.
    """
    if not residuals.max() < _MOST_RESIDUAL:
        return None
    rows, reach = np.empty(V.shape[::-1]), residuals / _HARMLESS_OVERLAP

    def correct(a: int, b: int) -> bool:
        first = min(int((values - reach <= (values + reach)[a:b].max()).argmax()), a)
        near, overlaps = V[:, first:b], V[:, a:b].T @ V[:, first:b]
        own = overlaps[:, a - first :]
        own[:] = (own - np.eye(b - a)) / 2  # These share each correction.
        np.subtract(V[:, a:b].T, overlaps @ near.T, out=rows[a:b])
        return np.abs(overlaps).max() < _MOST_OVERLAP

    tasks = plan(len(rows), 2 * MULTIPLY_ADD * V.size, overhead=PYTHON_CALL, multiple=_N_LANES)
    return rows if all(parallel_ranges(correct, tasks.n_items, tasks.size)) else None


@inline
def _next_pivot(shifted: Any, off_diagonal: float, pivots: Any) -> Any:
    """One step of the factorisation T - x = L D L.T."""
    return shifted - max(off_diagonal * off_diagonal, _TINY * _TINY) / pivots


@inline
def _nonzero(pivots: Any) -> Any:
    return v.where(abs(pivots) < _TINY, _TINY, pivots)


@parallel_kernel
def _bisect(
    start: int, stop: int, thread: int, diagonal: NDArray, off_diagonal: NDArray, values: NDArray
) -> None:
    """T - x has as many negative pivots as T has eigenvalues below x (Barth et al. 1967)."""
    size, zeros = len(diagonal), v.wide(v.wide(values))
    for first in range(start, stop, v.lanes(zeros)):
        ranks = (size - 1 - first) - v.iota(zeros)
        x, step = zeros, 3.0  # Gershgorin's bound.
        for _ in range(_N_HALVINGS):
            pivots = diagonal[0] - x
            n_below = v.where(pivots < 0, 1.0, zeros)
            for i in range(size - 1):
                pivots = _next_pivot(diagonal[i + 1] - x, off_diagonal[i], pivots)
                n_below += v.where(pivots < 0, 1.0, zeros)
            step /= 2
            x += v.where(n_below > ranks, zeros - step, step)
        v.store_first(values, first, stop - first, x)


@parallel_kernel
def _find_vectors(
    start: int,
    stop: int,
    thread: int,
    T: Tridiagonal,
    values: NDArray,
    is_given: bool,
    scratch: NDArray,
    out: NDArray,
    residuals: NDArray,
) -> None:
    """If `is_given`, the columns of `out` are the eigenvectors of T already."""
    z, zeros = slot_of(scratch, thread)[0], v.wide(v.wide(values))
    for first in range(start, stop, v.lanes(zeros)):
        x = v.load_first(values, first, stop - first, zeros)
        if is_given:
            for i in range(len(z)):
                v.store(z, (i, 0), v.load_first(out, (i, first), stop - first, zeros))
        else:
            _solve_twisted(T.diagonal, T.off_diagonal, x, z, slot_of(scratch, thread)[1])
        errors = _squared_residuals(T.diagonal, T.off_diagonal, x, z)
        _reflect(T.reflectors, z, zeros)
        squares = zeros
        for i in range(len(z)):
            squares += v.load(z, (i, 0), zeros) * v.load(z, (i, 0), zeros)
        v.store_first(residuals, first, stop - first, v.sqrt(errors / squares))
        factors = 1 / v.sqrt(squares)
        for i in range(len(z)):
            v.store_first(out, (i, first), stop - first, v.load(z, (i, 0), zeros) * factors)


@inline
def _solve_twisted(
    diagonal: NDArray, off_diagonal: NDArray, x: Any, z: NDArray, upward: NDArray
) -> None:
    """(T - x) z = gamma e_r, for the row r with the least |gamma| (Parlett and Dhillon 1997).

    T - x is factorised down from the top and up from the bottom, and the two meet in row r.
    """
    last, zeros = len(diagonal) - 1, v.splat(x, 0.0)
    down, up = _nonzero(diagonal[0] - x), _nonzero(diagonal[last] - x)
    for i in range(last + 1):
        v.store(z, (i, 0), down)
        v.store(upward, (last - i, 0), up)
        if i < last:
            down = _nonzero(_next_pivot(diagonal[i + 1] - x, off_diagonal[i], down))
            up = _nonzero(_next_pivot(diagonal[last - i - 1] - x, off_diagonal[last - i - 1], up))
    least, r = zeros + np.inf, zeros
    for i in range(last + 1):
        gamma = abs(v.load(z, (i, 0), x) + v.load(upward, (i, 0), x) - (diagonal[i] - x))
        least, r = v.minimum(gamma, least), v.where(gamma < least, 1.0 * i, r)
    entry = v.where(r == last, 1.0, zeros)
    v.store(z, (last, 0), entry)
    for i in range(last - 1, -1, -1):
        entry = v.where(r == i, 1.0, -entry * off_diagonal[i] / v.load(z, (i, 0), x))
        v.store(z, (i, 0), entry)
    for i in range(1, last + 1):
        below = -entry * off_diagonal[i - 1] / v.load(upward, (i, 0), x)
        entry = v.where(r < i, below, v.load(z, (i, 0), x))
        v.store(z, (i, 0), entry)


@inline
def _squared_residuals(diagonal: NDArray, off_diagonal: NDArray, x: Any, z: NDArray) -> Any:
    squares = from_above = v.splat(x, 0.0)
    for i in range(len(z)):
        entries = v.load(z, (i, 0), x)
        residuals = (diagonal[i] - x) * entries + from_above
        if i + 1 < len(z):
            residuals += off_diagonal[i] * v.load(z, (i + 1, 0), x)
            from_above = off_diagonal[i] * entries
        squares += residuals * residuals
    return squares


@inline
def _reflect(U: NDArray, z: NDArray, zeros: Any) -> None:
    """z -= u (u.T z) for each row u of U in turn. One pass also takes the next row's product."""
    products = zeros
    for m in range(len(z)):
        u, next_u, step, products = U[m], U[min(m + 1, len(z) - 1)], -products, zeros
        for i in range(np.uint64(m + 1)):
            entries = v.fma(u[i], step, v.load(z, (i, 0), zeros))
            v.store(z, (i, 0), entries)
            products = v.fma(next_u[i], entries, products)
