"""`inverse_transform` of every linear model: rows from their codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator

from skunsup._core.base.validation import code_rows
from skunsup._core.data.blocks import Block
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.linalg.matmul import product


def rebuilt(
    estimator: BaseEstimator,
    X: Any,
    axes: NDArray,
    scale: NDArray | None = None,
    mean: NDArray | None = None,
) -> Any:
    """`X @ axes * scale + mean`. It uses no BLAS, so a method that calls it needs no `@fitted`."""
    rows = code_rows(estimator, X, len(axes))
    check_result_fits(rows, axes.shape[1])
    axes, tail = np.ascontiguousarray(axes, rows.dtype), axes.shape[1:]
    return rows.in_large_blocks().fill(_write, axes, scale, mean, tail=tail, dtype=rows.dtype)


def check_result_fits(rows: Rows, n_columns: int) -> None:
    """The result for a Dask array is lazy, and needs no room."""
    if isinstance(rows, LocalRows):
        job, n_bytes = f"A result of {rows.shape[0]:,} by {n_columns:,}", rows.dtype.itemsize
        check_room(n_bytes * rows.shape[0] * n_columns, job, "Pass fewer rows at a time.")


def _write(
    codes: Block, out: NDArray, axes: NDArray, scale: NDArray | None, mean: NDArray | None
) -> None:
    product(codes, axes, scale=scale, offset=mean, out=out)
