"""The tridiagonal form T = Q.T @ A @ Q of a symmetric matrix, by Householder's reflections.

From the last row up, a reflection I - u u.T clears all of a row but two entries, and then

    A <- A - u w.T - w u.T,    where p = A u and w = p - (u.T p / 2) u.

One sweep over the lower triangle makes that update and the next p. LAPACK reads the triangle for
each of the two, and its bits change with the number of threads.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import add_row, row_dot
from skunsup._core.data.value_range import power_of_two_above
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import inline, kernel

_SIDE = 8  # The squares on the diagonal are kept whole, so that each row is whole vectors.
_GROUP = 4  # Rows that are swept together.
_U, _W, _NEXT_U, _P = range(4)  # The rows of `vectors`. From `_P` on, each task has a part of p.
_TINY = 1e-300  # Its inverse is finite.


class Tridiagonal(NamedTuple):
    """T / unit, whose entries are below 1, and the reflections whose product is Q."""

    diagonal: NDArray
    off_diagonal: NDArray
    unit: float
    reflectors: NDArray  # Q = H[n - 1] ... H[1], where H[m] has u = reflectors[m, :m].


def tridiagonalise(upper: NDArray) -> Tridiagonal:
    """Of a symmetric matrix, given by its upper triangle."""
    n = len(upper)
    padded = (-(-n // _SIDE) | 1) * _SIDE  # An odd number of cache lines.
    A, T = aligned_zeros((padded, padded), float), np.zeros((2, n))
    A[:n, :n] = upper.T
    vectors, m = aligned_zeros((_P + _n_parts(n), padded), float), n - 1
    while _sweep_cost(m) > 4 * PYTHON_CALL:  # Shorter sweeps do not repay a launch.
        n_parts = min(_n_parts(m), len(vectors) - _P)
        _reduce_rows(A, m, m, vectors, T)
        _sweep_parts(plan(n_parts, _sweep_cost(m) / n_parts, most=1), A, m, n_parts, vectors)
        m -= 1
    _reduce_rows(A, m, 0, vectors, T)
    unit = power_of_two_above(np.abs(T).max(initial=_TINY))
    return Tridiagonal(T[0] / unit, T[1, 1:] / unit, unit, A)


def _sweep_cost(m: int) -> float:
    return 2 * MULTIPLY_ADD * m * m


def _n_parts(m: int) -> int:
    return plan(m, _sweep_cost(m) / m, overhead=SCALAR * m / 2).n_tasks


@kernel
def _reduce_rows(A: NDArray, first: int, last: int, vectors: NDArray, T: NDArray) -> None:
    """Reflect rows `first` down to `last`. Unless that is 0, its sweep is left to the caller."""
    if first == T.shape[1] - 1:
        for i in range(len(A)):
            for j in range(i - i % _SIDE, i):
                A[j, i] = A[i, j]
    for m in range(first, last - 1, -1):
        _finish_update(A, m, vectors)
        T[0, m], T[1, m] = A[m, m], _find_reflector(A, m, vectors[_NEXT_U])
        if m > last:
            _sweep(A, m, 0, 1, vectors)


@parallel_kernel
def _sweep_parts(
    start: int, stop: int, thread: int, A: NDArray, m: int, n_parts: int, vectors: NDArray
) -> None:
    for part in range(start, stop):
        _sweep(A, m, part, n_parts, vectors)


@inline
def _finish_update(A: NDArray, m: int, vectors: NDArray) -> None:
    """Find w from the parts of p, which are cleared, and update row m alone."""
    u, w, zeros = vectors[_U], vectors[_W], v.splat(A, 0.0)
    for j in range(0, min(m + 2 * _SIDE, len(u)), v.lanes(A)):
        p = zeros
        for part in range(_P, len(vectors)):
            p += v.load(vectors, (part, j))
            v.store(vectors, (part, j), zeros)
        v.store(w, j, v.where(v.iota(A) <= m - j, p, 0.0))
        v.store(u, j, v.load(vectors, (_NEXT_U, j)))
    active = vectors[:, : m + 1]
    add_row(active, _U, -row_dot(active, _U, w) / 2, w)
    add_row(active, _U, -w[m], A[m])
    add_row(active, _W, -u[m], A[m])
    u[m] = w[m] = 0


@inline
def _find_reflector(A: NDArray, m: int, u: NDArray) -> float:
    """Write row m's u, there too. Return the entry that it leaves beside the diagonal."""
    largest, entry, factor = v.splat(A, 0.0), 0.0, 0.0
    for j in range(0, m, v.lanes(A)):
        largest = v.maximum(abs(v.load_first(A, (m, j), m - j)), largest)
    size = v.largest(largest)
    if size > _TINY:
        _scale(A[m], m, 1 / size, u)  # So that its squares are in range.
        length = math.copysign(math.sqrt(row_dot(A[:, :m], m, u)), u[m - 1])
        entry, factor = -length * size, 1 / math.sqrt(length * (length + u[m - 1]))
        A[m, m - 1] += length
    _scale(A[m], m, factor, u)
    return entry


@inline
def _scale(row: NDArray, m: int, factor: float, copy: NDArray) -> None:
    """Of its first m entries. The rest of their last vector is cleared."""
    for j in range(0, m + 1, v.lanes(row)):
        scaled = v.load_first(row, j, m - j) * factor
        v.store(row, j, scaled)
        v.store(copy, j, scaled)


@inline
def _sweep(A: NDArray, m: int, part: int, n_parts: int, vectors: NDArray) -> None:
    """Update this part's groups of the first m rows, and add their share of p = A @ next_u.

    Every other sweep runs backwards, to begin with the rows that are still in the cache.
    """
    p, n_groups = vectors[_P + part], (m - _GROUP * part - 1) // (_GROUP * n_parts) + 1
    for turn in range(n_groups):
        i = _GROUP * (part + n_parts * (turn if m % 2 else n_groups - 1 - turn))
        r0, r1 = _entries(vectors, i), _entries(vectors, i + 1)
        r2, r3 = _entries(vectors, i + 2), _entries(vectors, i + 3)
        s0 = s1 = s2 = s3 = v.splat(A, 0.0)
        square = i - i % _SIDE
        for j in range(0, square + _SIDE, v.lanes(A)):
            c = v.load(vectors, (_U, j)), v.load(vectors, (_W, j)), v.load(vectors, (_NEXT_U, j))
            a0, a1 = _updated(A, i, j, r0, c), _updated(A, i + 1, j, r1, c)
            a2, a3 = _updated(A, i + 2, j, r2, c), _updated(A, i + 3, j, r3, c)
            s0, s1, s2, s3 = s0 + a0 * c[2], s1 + a1 * c[2], s2 + a2 * c[2], s3 + a3 * c[2]
            if j < square:  # These entries stand for their mirror images too.
                v.store(p, j, v.load(p, j) + a0 * r0[2] + a1 * r1[2] + a2 * r2[2] + a3 * r3[2])
        p[i], p[i + 1] = p[i] + v.total(s0), p[i + 1] + v.total(s1)
        p[i + 2], p[i + 3] = p[i + 2] + v.total(s2), p[i + 3] + v.total(s3)


@inline
def _entries(vectors: NDArray, i: int) -> tuple[float, float, float]:
    return vectors[_U, i], vectors[_W, i], vectors[_NEXT_U, i]


@inline
def _updated(A: NDArray, i: int, j: int, of_row: Any, of_columns: Any) -> v.Vector:
    entries = v.load(A, (i, j)) - of_columns[_W] * of_row[_U] - of_columns[_U] * of_row[_W]
    v.store(A, (i, j), entries)
    return entries
