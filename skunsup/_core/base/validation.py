"""From a user's X to checked `Rows`."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator

from skunsup._core.base.feature_names import check_columns, record_columns
from skunsup._core.data.blocks import Table
from skunsup._core.data.frames import column_labels, is_frame
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.data.tables import float_type, open_table, to_table
from skunsup._core.data.value_range import LARGEST, Requirements, check_block, checked_block


def training_rows(
    estimator: BaseEstimator,
    X: Any,
    *,
    reset: bool = True,
    min_rows: int = 1,
    dtype: DTypeLike | None = None,
    **requirements: bool,
) -> Rows:
    """Rows to fit, with their `value_range`. All values are checked at once.

    `requirements` are those of `_open`. A later `partial_fit` passes `reset=False`.
    """
    rows, wanted = _open(estimator, X, dtype, **requirements)
    (record_columns if reset else check_columns)(estimator, wanted.columns, rows.shape[1])
    if rows.shape[0] < min_rows:
        raise ValueError(
            f"X has {rows.shape[0]} sample(s), while {wanted.estimator} needs at least {min_rows}."
        )
    rows = rows.resident()
    if not wanted.allow(rows.value_range):
        rows.sum(check_block, wanted)
    if 0 < rows.value_range.magnitude < 1 / LARGEST:
        raise ValueError(
            f"The values of X, at most {rows.value_range.magnitude:.3g}, are too small to square. "
            f"Rescale X to at least {1 / LARGEST:.0e}."
        )
    if reset:  # `top_features` describes such data by what is high, and not by what is low.
        estimator._fitted_on_sparse_non_negative = rows.is_sparse and rows.value_range.low >= 0
    return rows


def query_rows(estimator: BaseEstimator, X: Any, **requirements: bool) -> Rows:
    """Rows for a fitted estimator. Each block is checked as it is used."""
    rows, wanted = unchecked_rows(estimator, X, **requirements)
    return _checked(rows, wanted)


def unchecked_rows(
    estimator: BaseEstimator, X: Any, **requirements: bool
) -> tuple[Rows, Requirements]:
    """For a step that notices wrong values as it works, and then calls `check_block`."""
    rows, wanted = _open(estimator, X, None, **requirements)
    if isinstance(X, np.ndarray) and rows.shape[1] != estimator.n_features_in_:
        rows.sum(check_block, wanted)  # scikit-learn names wrong values before a wrong width.
    check_columns(estimator, wanted.columns, rows.shape[1])
    return rows, wanted


def code_rows(estimator: BaseEstimator, codes: Any, n_components: int) -> Rows:
    """The input of `inverse_transform`."""
    rows, wanted = _open(estimator, codes, None)
    if rows.shape[1] != n_components:
        raise ValueError(
            f"X has {rows.shape[1]} columns, but {wanted.estimator} has {n_components} components. "
            "Pass the output of transform."
        )
    return _checked(rows, wanted)


def is_dask_array(X: object) -> bool:
    return _is_instance(X, "dask.array", "Array")


def _is_instance(X: object, module: str, name: str) -> bool:
    """Whoever holds such an object has imported its module, so we never have to."""
    return isinstance(X, getattr(sys.modules.get(module), name, ()))


def _checked(rows: Rows, requirements: Requirements) -> Rows:
    """Integers are neither NaN nor too large, so only their sign can be wrong."""
    safe_kinds = "bu" if requirements.non_negative else "biu"
    is_safe = isinstance(rows, LocalRows) and rows.table.dtype.kind in safe_kinds
    return rows if is_safe else rows.derive(checked_block, requirements)


def _open(
    estimator: BaseEstimator,
    X: Any,
    dtype: DTypeLike | None,
    *,
    allow_nan: bool = False,
    non_negative: bool = False,
    allow_sparse: bool = True,
    allow_dask: bool = True,
) -> tuple[Rows, Requirements]:
    """A method that does not `allow_dask` needs all rows at once, so a table on disk is loaded."""
    name = type(estimator).__name__
    is_dask_frame = _is_instance(X, "dask.dataframe", "DataFrame")
    rows: Rows
    if is_dask_frame or is_dask_array(X):
        if not allow_dask:
            raise ValueError(
                f"{name} needs all rows at once, so it does not take a Dask array. Reduce the "
                "columns with DeflationPCA or summarise the rows with LloydKMeans first, or call "
                "X.compute() if X fits in memory."
            )
        from skunsup._core.data.dask_rows import DaskRows, frame_as_array

        rows = DaskRows(frame_as_array(X) if is_dask_frame else X, dtype)
    else:
        table: Table = open_table(X) if allow_dask else to_table(X)
        if not allow_sparse and is_frame(X) and not isinstance(table, np.ndarray):
            check_room(8 * np.prod(table.shape, dtype=float), f"{name}'s dense X", "Drop columns.")
            table = table.toarray()
        rows = LocalRows(table, dtype or float_type(table.dtype))
    if rows.is_sparse and not allow_sparse:
        remedy = "X.toarray()" if rows.in_memory else "toarray(), a chunk of rows at a time"
        raise TypeError(
            f"{name} does not take sparse input. Convert it with {remedy}, or if it has many "
            "columns, first reduce them with DeflationPCA."
        )
    return rows, Requirements(name, column_labels(X), allow_nan, non_negative)
