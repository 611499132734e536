"""Cholesky factors of many covariance matrices at once, one matrix to a task."""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import add_row, row_dot
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, STREAMED, plan
from skunsup._core.simd.jit import inline


def inverse_factors(covariances: NDArray) -> tuple[NDArray, NDArray]:
    """Lower triangular P with P C P' = I for each C, and whether C was positive definite.

    Only lower triangles are read. Diagonal matrices come and go as their diagonals.
    """
    if covariances.ndim == 2:
        is_positive = covariances > 0
        return np.where(is_positive, covariances, 1) ** -0.5, is_positive.all(axis=1)
    n_matrices, d, _ = covariances.shape
    factors, is_definite = np.empty(covariances.shape), np.empty(n_matrices, bool)
    tasks = plan(n_matrices, d * d * (4 * SCALAR + STREAMED * d / 3))
    _invert_each(tasks, np.ascontiguousarray(covariances), factors, is_definite)
    return factors, is_definite


@parallel_kernel
def _invert_each(
    start: int, stop: int, thread: int, covariances: NDArray, factors: NDArray, is_definite: NDArray
) -> None:
    for k in range(start, stop):
        is_definite[k] = _invert(covariances[k], factors[k])


@inline
def _invert(C: NDArray, P: NDArray) -> bool:
    """By bordering: with l = P[:i, :i] C[i, :i], row i is (-l' P[:i, :i], 1) / sqrt(C_ii - l'l)."""
    for i in range(len(C)):
        row, pivot = P[i], C[i, i]
        for j in range(len(C)):
            row[j] = 0.0
        for j in range(i):
            earlier = P[:, : j + 1]
            coefficient = row_dot(earlier, j, C[i])
            add_row(earlier, j, -coefficient, row)
            pivot -= coefficient * coefficient
        if not pivot > 0:
            return False
        row[i], scale = 1.0, 1 / math.sqrt(pivot)
        for j in range(i + 1):
            row[j] *= scale
    return True
