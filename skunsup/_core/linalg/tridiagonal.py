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
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR, STREAMED, plan
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.jit import inline

_N_LANES = 2 * panel_width(float)  # In four registers, which wait for their divisions together.
_N_HALVINGS = 57  # Past the last bit of the largest eigenvalue.
_TINY = 1e-140  # In place of a zero that would be divided, or divided by.
_MOST_OVERLAP = 1e-8  # One correction squares it.
_LEAST_GAP = 2e-8  # Between eigenvalues of T. Closer ones have vectors that overlap by more.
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
    gaps = -np.diff(values, prepend=np.inf, append=-np.inf)
    close = np.flatnonzero(np.minimum(gaps[:-1], gaps[1:]) < _LEAST_GAP)
    if len(close) <= _MOST_CLOSE * size:
        vectors = _find(T, values, np.empty((size, count)))
        if len(close):
            vectors[:, close] = _find(T, values[:0], _by_inverse_iteration(T, values[close]))
        if (rows := _orthogonalised(vectors)) is not None:
            return rows
    bands = np.stack([T.diagonal, np.append(T.off_diagonal, 0)])
    return _find(T, values[:0], eig_banded(bands, lower=True)[1][:, : -count - 1 : -1]).T.copy()


def _find(T: Tridiagonal, values: NDArray, vectors: NDArray) -> NDArray:
    """Eigenvectors of A, as columns: for the `values`, or without any for these `vectors` of T."""
    (size, count), vectors = vectors.shape, np.ascontiguousarray(vectors)
    tasks = plan(count, size**2 * STREAMED / 4, multiple=_N_LANES)
    scratch = aligned_empty((n_threads_for(tasks), 2, size, _N_LANES), float)
    _find_vectors(tasks, T, values, scratch, vectors)
    return vectors


def _by_inverse_iteration(T: Tridiagonal, values: NDArray) -> NDArray:
    """Eigenvectors of T, which LAPACK keeps orthogonal for equal values. NaN where it fails."""
    diagonal, off_diagonal, size = T.diagonal, T.off_diagonal[:, None], len(T.diagonal)
    one_block = np.ones(size, np.int32), np.full(size, size, np.int32)
    Z = lapack.dstein(diagonal, T.off_diagonal, values[::-1], *one_block)[0][:, ::-1]
    residuals = (diagonal[:, None] - values) * Z
    residuals[1:] += off_diagonal * Z[:-1]
    residuals[:-1] += off_diagonal * Z[1:]
    return np.where(np.linalg.norm(residuals, axis=0) < _MOST_RESIDUAL, Z, np.nan)


def _orthogonalised(V: NDArray) -> NDArray | None:
    """Gram-Schmidt to first order, as each column has small errors along its neighbours."""
    rows = np.empty(V.shape[::-1])

    def correct(a: int, b: int) -> bool:
        overlaps = V[:, a:b].T @ V[:, :b]
        overlaps[:, a:] = (overlaps[:, a:] - np.eye(b - a)) / 2  # These share each correction.
        np.subtract(V[:, a:b].T, overlaps @ V[:, :b].T, out=rows[a:b])
        return np.abs(overlaps).max() < _MOST_OVERLAP

    tasks = plan(len(rows), 2 * MULTIPLY_ADD * V.size, overhead=PYTHON_CALL + STREAMED * V.size)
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
    scratch: NDArray,
    out: NDArray,
) -> None:
    """Without `values`, the columns of `out` are the eigenvectors of T already."""
    z, zeros = scratch[thread, 0], v.wide(v.wide(values))
    for first in range(start, stop, v.lanes(zeros)):
        if len(values):
            x = v.load_first(values, first, stop - first, zeros)
            _solve_twisted(T.diagonal, T.off_diagonal, x, z, scratch[thread, 1])
        else:
            for i in range(len(z)):
                v.store(z, (i, 0), v.load_first(out, (i, first), stop - first, zeros))
        _reflect(T.reflectors, z, zeros)
        squares = zeros
        for i in range(len(z)):
            squares += v.load(z, (i, 0), zeros) * v.load(z, (i, 0), zeros)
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
def _reflect(U: NDArray, z: NDArray, zeros: Any) -> None:
    """z -= u (u.T z) for each row u of U in turn. One pass also takes the next row's product."""
    products = zeros
    for m in range(len(z)):
        u, next_u, step, products = U[m], U[min(m + 1, len(z) - 1)], -products, zeros
        for i in range(np.uint64(m + 1)):
            entries = v.fma(u[i], step, v.load(z, (i, 0), zeros))
            v.store(z, (i, 0), entries)
            products = v.fma(next_u[i], entries, products)
