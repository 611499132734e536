"""What a fitted model, x = mean + mixing @ sources + noise, does to all the rows of a table."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.data.rows import Rows
from skunsup._core.data.tables import float_type
from skunsup._core.data.value_range import Requirements, check_block
from skunsup._core.linalg.projection import project
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, SCALAR
from skunsup._ica.densities import power_sums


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
    return _planned(rows, len(components)).fill(
        _write_without, mean, components, mixing, tail=rows.shape[1:], dtype=rows.dtype
    )


def mean_log_likelihood(
    rows: Rows, mean: NDArray, components: NDArray, mixing: NDArray, likelihood: Likelihood
) -> float:
    model = (array.astype(np.float64) for array in (mean, components, mixing))
    powers, squares = _planned(rows, len(components)).sum(_likelihood_sums, *model)
    weights, constant, noise_variance = likelihood
    used = weights > 0  # The other powers may have overflowed.
    penalty = weights[used] @ powers[used] + squares / (2 * noise_variance)
    return float(constant - penalty / rows.shape[0])


def _planned(rows: Rows, n_sources: int) -> Rows:
    n_features = rows.shape[1]
    cost = n_features * (SCALAR + 2 * MULTIPLY_ADD * n_sources)
    return rows.planned(cost, block_cost=2 * PYTHON_CALL, row_entries=2 * n_features + n_sources)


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
    block: NDArray, mean: NDArray, components: NDArray, mixing: NDArray
) -> tuple[NDArray, float]:
    """The sources' sums of powers, and the sum of squares that they leave unexplained."""
    centred = block - mean
    unmixed = components @ centred.T
    if len(components) == len(mean):
        return power_sums(unmixed), 0.0
    centred -= unmixed.T @ mixing.T
    return power_sums(unmixed), float(np.vdot(centred, centred))
