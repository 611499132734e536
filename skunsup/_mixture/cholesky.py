"""Cholesky factors of many covariance matrices at once, one matrix to a task.

Each matrix is C = covariance + ridge * I + share * other. Only lower triangles are read. Diagonal
matrices come and go as their diagonals.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import add_row, row_dot
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, STREAMED, Tasks, plan
from skunsup._core.simd.jit import inline

ROUNDING = 1e-12  # Of a covariance's entries, relative to its diagonal. It is added to that.


def inverse_factors(
    covariances: NDArray, ridge: float, other: NDArray, shares: NDArray | float
) -> tuple[NDArray, NDArray]:
    """Lower triangular P with P C P' = I, and the `log_determinants`."""
    return _factorise(covariances, ridge, other, shares, invert=True)


def log_determinants(
    covariances: NDArray, ridge: float, other: NDArray, shares: NDArray | float
) -> NDArray:
    """NaN where C is not positive definite."""
    return _factorise(covariances, ridge, other, shares, invert=False)[1]


def _factorise(
    covariances: NDArray, ridge: float, other: NDArray, shares: NDArray | float, *, invert: bool
) -> tuple[NDArray, NDArray]:
    n, d = covariances.shape[:2]
    factors, logs, each = np.empty(covariances.shape), np.empty(n), np.empty(n)
    each[:], shape = shares, (n, -1, d)
    given = covariances.reshape(shape), max(float(ridge), ROUNDING), other.reshape(-1, d), each
    _factorise_each(_plan(n, other.size, d), *given, invert, factors.reshape(shape), logs)
    return factors, logs


@functools.lru_cache
def _plan(n_matrices: int, entries: int, d: int) -> Tasks:
    return plan(n_matrices, entries * (4 * SCALAR + STREAMED * entries / d / 3))


@parallel_kernel
def _factorise_each(
    start: int,
    stop: int,
    thread: int,
    covariances: NDArray,
    ridge: float,
    other: NDArray,
    shares: NDArray,
    invert: bool,
    factors: NDArray,
    logs: NDArray,
) -> None:
    """Column by column, C = L L'. The diagonal gets 1 / L_jj, which is that of P."""
    height, d = other.shape
    for k in range(start, stop):
        C, L, log_determinant = covariances[k], factors[k], 0.0
        for j in range(d):
            top, scale = min(j, height - 1), 0.0  # A diagonal matrix has one row.
            for i in range(top, height):
                c = C[i, j] + shares[k] * other[i, j]
                rest = c - row_dot(L[:, :top], i, L[top])
                if i == top:
                    pivot = rest + ROUNDING * c + ridge
                    log_determinant += math.log(pivot) if pivot > 0 else np.nan
                    L[i, j] = scale = 1 / math.sqrt(pivot)
                else:
                    L[i, j] = rest * scale
        logs[k] = log_determinant
        if invert and height > 1:
            _invert(L)


@inline
def _invert(L: NDArray) -> None:
    """In place: P[i, :i] = -L[i, :i] P[:i, :i] / L_ii."""
    for i in range(len(L)):
        row = L[i]
        for j in range(i):
            coefficient, row[j] = -row[j] * row[i], 0.0
            add_row(L[:, : j + 1], j, coefficient, row)
        for j in range(i + 1, len(L)):
            row[j] = 0.0
