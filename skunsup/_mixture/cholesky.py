"""Cholesky factors of many covariance matrices at once, one matrix to a task.

Each matrix is C = covariance + ridge * I + share * other. Only lower triangles are read. Diagonal
matrices come and go as their diagonals.
"""

import functools
import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.products import TILE_ROWS, accumulate, product_tile, tile_rows
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, Tasks, plan
from skunsup._core.parallel.threads import scratch
from skunsup._core.simd import vectors as v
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
    tasks, height = _plan(n, other.size, d), other.size // d
    factors, logs, each = np.empty((n * invert, height, d)), np.empty(n), np.empty(n)
    each[:] = shares
    space = _make_space(n_threads_for(tasks), height, d)
    given = covariances.reshape(n, height, d), max(float(ridge), ROUNDING), other.reshape(height, d)
    _factorise_each(tasks, *given, each, space, factors, logs)
    return factors.reshape(-1, *other.shape), logs


@scratch
def _make_space(n_threads: int, height: int, d: int) -> NDArray:
    """A row is an odd number of cache lines, so that a column uses all the cache's sets."""
    return empty_per_thread((n_threads, height, (d // 8 + 1) * 16 + 8), float)


@functools.lru_cache
def _plan(n_matrices: int, entries: int, d: int) -> Tasks:
    return plan(n_matrices, entries * (4 * SCALAR + MULTIPLY_ADD * entries / d))


@parallel_kernel
def _factorise_each(
    start: int,
    stop: int,
    thread: int,
    covariances: NDArray,
    ridge: float,
    other: NDArray,
    shares: NDArray,
    space: NDArray,
    factors: NDArray,
    logs: NDArray,
) -> None:
    """Gaussian elimination turns W = [C, I] into [L', P]. A diagonal matrix has one row."""
    (height, d), W = other.shape, slot_of(space, thread)
    for k in range(start, stop):
        for j in range(d):
            i = min(j, height - 1)
            for column in range(0, W.shape[1] if i == j else 0, v.lanes(W)):
                v.store(W, (i, column), v.splat(W, 0.0))
            for row in range(i + 1):  # Column j of W is row j of C.
                column = j - i + row
                W[row, j] = covariances[k, i, column] + shares[k] * other[i, column]
            W[i, j] += ROUNDING * W[i, j] + ridge
            W[i, d + j] = 1.0
        logs[k] = _eliminate(W, d, len(factors) > 0)
        for i in range(height if len(factors) else 0):
            for j in range(d):
                factors[k, i, j] = W[i, d + j]


@inline
def _eliminate(W: NDArray, d: int, invert: bool) -> float:
    """Six rows at a time. Left of the diagonal it leaves anything. Return log(det C)."""
    log_determinant, lanes = 0.0, v.lanes(v.wide(W))
    if len(W) == 1:
        for j in range(d):
            log_determinant += math.log(W[0, j]) if W[0, j] > 0 else np.nan
            W[0, d + j] = 1 / math.sqrt(W[0, j])
        return log_determinant
    for top in range(0, d, TILE_ROWS):
        bottom = min(top + TILE_ROWS, d)
        left, right = top & -lanes, d + bottom * invert
        for j in range(left, right, lanes):
            above = W[max(j - d, 0) : top]  # P is zero above its diagonal.
            sums = product_tile(above.T, tile_rows(top, bottom), above, j)
            for r in range(TILE_ROWS):
                if top + r < bottom:
                    accumulate(W, top + r, j, -sums[r])
        for i in range(top, bottom):
            log_determinant += math.log(W[i, i]) if W[i, i] > 0 else np.nan
            scale = 1 / math.sqrt(W[i, i])
            for j in range(left, right, lanes):
                v.store(W, (i, j), v.load(W, (i, j), v.wide(W)) * scale)
            for later in range(i + 1, bottom):
                factor = -W[i, later]
                for j in range(left, right, lanes):
                    accumulate(W, later, j, v.load(W, (i, j), v.wide(W)) * factor)
    return log_determinant
