"""The largest eigenpairs of a symmetric matrix, through its tridiagonal form T = Q.T @ A @ Q.

Each pair has a SIMD lane of its own, and threads share the pairs. LAPACK would find them one after
another, and wait for every division.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack

from skunsup._core.data.value_range import power_of_two_above
from skunsup._core.linalg.products import panel_width
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.planner import SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import inline

_N_HALVINGS = 57  # Past the last bit of the largest eigenvalue.
_TINY = 1e-140  # In place of a zero that would be divided, or divided by.
_MOST_OVERLAP = 1e-8  # One correction squares it.


class Tridiagonal(NamedTuple):
    """T / unit, whose entries are below 1, and the Householder reflections whose product is Q."""

    diagonal: NDArray
    off_diagonal: NDArray
    unit: float
    reflectors: NDArray  # Reflection j is I - tau[j] u u.T, for u = (0..., 1, reflectors[j, j+2:]).
    tau: NDArray


def tridiagonalise(upper: NDArray) -> Tridiagonal:
    """Of a symmetric matrix, given by its upper triangle."""
    reflectors, diagonal, off, tau, _ = lapack.dsytrd(upper.T, lower=1, lwork=16 * len(upper))
    unit = power_of_two_above(max(np.abs(diagonal).max(), np.abs(off).max(), np.finfo(float).tiny))
    return Tridiagonal(diagonal / unit, off / unit, unit, reflectors.T, tau)


def largest_eigenvalues(T: Tridiagonal, count: int) -> NDArray:
    """In falling order."""
    values, cost = np.empty(count), _N_HALVINGS * len(T.diagonal) * SCALAR / 2
    _bisect(plan(count, cost, multiple=panel_width(float)), T.diagonal, T.off_diagonal, values)
    return values * T.unit


def eigenvectors(T: Tridiagonal, values: NDArray) -> NDArray | None:
    """Those of A, as rows. None if some of the eigenvalues are too close to be told apart."""
    size, width = len(T.diagonal), panel_width(float)
    tasks = plan(len(values), size**2 * STREAMED / 4, multiple=width)
    scratch = aligned_zeros((n_threads_for(tasks), 2, size, width), float)
    vectors = np.empty((size, len(values)))
    _find_vectors(tasks, T, values / T.unit, scratch, vectors)
    # Each vector has errors along its neighbours. V - V (V.T V - I) / 2 removes them.
    overlaps = vectors.T @ vectors - np.eye(len(values))
    if not np.abs(overlaps).max() < _MOST_OVERLAP:
        return None
    return (np.eye(len(values)) - overlaps / 2) @ vectors.T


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
    size, zeros = len(diagonal), v.wide(values)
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
    z, zeros = scratch[thread, 0], v.wide(values)
    for first in range(start, stop, v.lanes(zeros)):
        x = v.load_first(values, first, stop - first, zeros)
        _solve_twisted(T.diagonal, T.off_diagonal, x, z, scratch[thread, 1])
        for j in range(len(z) - 2, -1, -1):
            _reflect(T.reflectors[j], j + 1, T.tau[j], z)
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
def _reflect(u: NDArray, top: int, tau: float, z: NDArray) -> None:
    """z -= tau u (u.T z), where u is 1 at `top`, and 0 above."""
    even, odd = v.load(z, (top, 0), v.wide(z)), v.wide(z)
    for i in range(top + 1, len(z)):  # Two sums take turns, so that neither is waited for.
        even, odd = odd, v.fma(u[np.uint64(i)], v.load(z, (i, 0), odd), even)
    step = (even + odd) * -tau
    v.store(z, (top, 0), v.load(z, (top, 0), step) + step)
    for i in range(top + 1, len(z)):
        v.store(z, (i, 0), v.fma(u[np.uint64(i)], step, v.load(z, (i, 0), step)))
