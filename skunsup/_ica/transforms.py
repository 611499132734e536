"""What a fitted model, x = mean + mixing @ sources + noise, does to all the rows of a table."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.data.rows import Rows
from skunsup._core.data.tables import float_type
from skunsup._core.data.value_range import Requirements, check_block
from skunsup._core.linalg.projection import project
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._ica.powers import power_sums


class Likelihood(NamedTuple):
    """log p(x) = constant - sum(weights * |sources| ** POWERS) - |noise|^2 / (2 noise_variance)"""

    weights: NDArray
    constant: float
    noise_variance: float


def sources(rows: Rows, requirements: Requirements, mean: NDArray, components: NDArray) -> Any:
    """(X - mean) @ components.T"""
    dtype = np.result_type(rows.dtype, float_type(components.dtype))
    model = read_only(mean, dtype), read_only(components, dtype)
    return rows.in_large_blocks().fill(
        _write_sources, *model, requirements, tail=(len(components),), dtype=rows.dtype
    )


def without_sources(rows: Rows, mean: NDArray, components: NDArray, mixing: NDArray) -> Any:
    """X - (X - mean) @ components.T @ mixing.T"""
    n_features = rows.shape[1]
    cost = n_features * (SCALAR + 2 * MULTIPLY_ADD * len(components))
    return rows.planned(cost, row_entries=n_features).fill(
        _write_without, mean, components, mixing, tail=(n_features,), dtype=rows.dtype
    )


def mean_log_likelihood(
    rows: Rows,
    requirements: Requirements,
    mean: NDArray,
    components: NDArray,
    mixing: NDArray,
    likelihood: Likelihood,
) -> float:
    model = (read_only(array, np.float64) for array in (mean, components, mixing.T))
    rows = rows.in_large_blocks(row_entries=len(components))
    powers, squares = rows.sum(_likelihood_sums, *model, requirements)
    weights, constant, noise_variance = likelihood
    used = weights > 0  # The other powers may have overflowed.
    penalty = weights[used] @ powers[used] + squares / (2 * noise_variance)
    return float(constant - penalty / rows.shape[0])


def _write_sources(
    block: NDArray, out: NDArray, mean: NDArray, components: NDArray, requirements: Requirements
) -> None:
    if project(block, mean, 1.0, components, out):
        check_block(block, requirements)


def _write_without(
    block: NDArray, out: NDArray, mean: NDArray, components: NDArray, mixing: NDArray
) -> None:
    np.subtract(block, (block - mean) @ components.T @ mixing.T, out=out)


def _likelihood_sums(
    block: NDArray,
    mean: NDArray,
    components: NDArray,
    patterns: NDArray,
    requirements: Requirements,
) -> tuple[NDArray, float]:
    """The sources' sums of powers, and the sum of squares that they leave unexplained."""
    unmixed, squares = np.empty((len(components), len(block))), np.zeros(len(block))
    _write_sources(block, unmixed.T, mean, components, requirements)
    if len(components) < len(mean):
        tasks = plan(len(block), block.shape[1] * STREAMED + MULTIPLY_ADD * patterns.size)
        _write_squared_residuals(tasks, block, mean, unmixed, patterns, squares)
    return power_sums(unmixed), float(squares.sum())


@parallel_kernel
def _write_squared_residuals(
    start: int,
    stop: int,
    thread: int,
    X: NDArray,
    mean: NDArray,
    unmixed: NDArray,
    patterns: NDArray,
    out: NDArray,
) -> None:
    """out[i] = |X[i] - mean - unmixed[:, i] @ patterns|^2"""
    zeros = v.wide(v.wide(mean))
    for i in range(start, stop):
        squares = zeros
        for j in range(0, len(mean), v.lanes(zeros)):
            left = len(mean) - j
            rest = v.load_first(X, (i, j), left, zeros) - v.load_first(mean, j, left, zeros)
            for k in range(len(patterns)):
                rest = v.fma(v.load_first(patterns, (k, j), left, zeros), -unmixed[k, i], rest)
            squares = v.fma(rest, rest, squares)
        out[i] = v.total(squares)
