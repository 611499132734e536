"""Cholesky factors of many covariance matrices at once, one matrix to a task."""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import add_row, read_only, row_dot
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.planner import SCALAR, STREAMED, plan
from skunsup._core.simd.jit import inline

ROUNDING = 1e-12  # Of a covariance's entries, relative to its diagonal. It is added to that.


def inverse_factors(
    covariances: NDArray, ridge: float, other: NDArray, shares: NDArray | float
) -> tuple[NDArray, NDArray]:
    """For each C = covariance + ridge * I + share * other: lower triangular P with P C P' = I, and
    whether C is positive definite.

    Only lower triangles are read. Diagonal matrices come and go as their diagonals.
    """
    n_matrices, d = covariances.shape[:2]
    shares, ridge = np.full(n_matrices, shares, np.float64), max(float(ridge), ROUNDING)
    if covariances.ndim == 2:
        variances = (covariances + shares[:, None] * other) * (1 + ROUNDING) + ridge
        is_positive = variances > 0
        return np.where(is_positive, variances, 1) ** -0.5, is_positive.all(axis=1)
    factors, is_definite = np.empty(covariances.shape), np.empty(n_matrices, bool)
    tasks = plan(n_matrices, d * d * (8 * SCALAR + STREAMED * d / 3))
    scratch = np.empty((n_threads_for(tasks), d + 16))  # Threads share no cache line.
    given = read_only(covariances), ridge, read_only(other), shares
    _invert_each(tasks, *given, scratch, factors, is_definite)
    return factors, is_definite


@parallel_kernel
def _invert_each(
    start: int,
    stop: int,
    thread: int,
    covariances: NDArray,
    ridge: float,
    other: NDArray,
    shares: NDArray,
    scratch: NDArray,
    factors: NDArray,
    is_definite: NDArray,
) -> None:
    c = scratch[thread]
    for k in range(start, stop):
        is_definite[k] = True
        for i in range(len(other)):
            for j in range(i + 1):
                c[j] = covariances[k, i, j] + shares[k] * other[i, j]
            c[i] += ROUNDING * c[i] + ridge
            is_definite[k] &= _add_row(c, i, factors[k])


@inline
def _add_row(c: NDArray, i: int, P: NDArray) -> bool:
    """From row i of C: with l = P[:i, :i] c[:i], it is (-l' P[:i, :i], 1) / sqrt(c[i] - l'l)."""
    row, pivot = P[i], c[i]
    for j in range(len(row)):
        row[j] = 0.0
    for j in range(i):
        earlier = P[:, : j + 1]
        coefficient = row_dot(earlier, j, c)
        add_row(earlier, j, -coefficient, row)
        pivot -= coefficient * coefficient
    row[i], scale = 1.0, 1 / math.sqrt(pivot)
    for j in range(i + 1):
        row[j] *= scale
    return pivot > 0
