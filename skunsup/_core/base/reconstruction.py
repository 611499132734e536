"""`inverse_transform` of every linear model: rows from their codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from skunsup._core.base.validation import code_rows
from skunsup._core.data.blocks import Block
from skunsup._core.linalg.matmul import product
from skunsup._core.parallel.planner import MULTIPLY_ADD, PYTHON_CALL, STREAMED


def rebuilt(
    estimator: BaseEstimator,
    X: Any,
    axes: NDArray,
    scale: NDArray | None = None,
    mean: NDArray | None = None,
) -> Any:
    """`X @ axes * scale + mean`. It uses no BLAS, so a method that calls it needs no `@fitted`."""
    rows = code_rows(estimator, X, len(axes))
    axes = np.ascontiguousarray(axes, rows.dtype)
    row_cost = axes.shape[1] * (STREAMED + MULTIPLY_ADD * len(axes))
    rows = rows.planned(row_cost, block_cost=4 * PYTHON_CALL + STREAMED * axes.size)
    return rows.fill(_write, axes, scale, mean, tail=axes.shape[1:], dtype=rows.dtype)


def _write(
    codes: Block, out: NDArray, axes: NDArray, scale: NDArray | None, mean: NDArray | None
) -> None:
    product(codes, axes, scale=scale, offset=mean, out=out)
