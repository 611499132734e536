"""From a user's X to checked `Rows`."""

import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.utils.validation import validate_data

from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.data.tables import float_type, to_table
from skunsup._core.data.value_range import (
    LARGEST,
    Requirements,
    check_block,
    checked_block,
)


def training_rows(
    estimator: Any,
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
    _match_columns(estimator, X, rows.shape[1], reset=reset)
    if rows.shape[0] < min_rows:
        raise ValueError(
            f"X has {rows.shape[0]} sample(s), while {wanted.estimator} needs at least {min_rows}."
        )
    rows = rows.resident()
    value_range = rows.value_range
    if not wanted.allow(value_range.low, value_range.high, value_range.has_missing):
        rows.sum(check_block, wanted)
    if 0 < rows.value_range.magnitude < 1 / LARGEST:
        raise ValueError(
            f"The values of X, at most {rows.value_range.magnitude:.3g}, are too small to square. "
            f"Rescale X to at least {1 / LARGEST:.0e}."
        )
    return rows


def query_rows(estimator: Any, X: Any, **requirements: bool) -> Rows:
    """Rows for a fitted estimator. Each block is checked as it is used, while in the cache."""
    rows, wanted = unchecked_rows(estimator, X, **requirements)
    return rows.derive(checked_block, wanted)


def unchecked_rows(estimator: Any, X: Any, **requirements: bool) -> tuple[Rows, Requirements]:
    """For a step that notices wrong values as it works, and then calls `check_block`."""
    rows, wanted = _open(estimator, X, None, **requirements)
    if isinstance(X, np.ndarray) and rows.shape[1] != estimator.n_features_in_:
        rows.sum(check_block, wanted)  # scikit-learn names wrong values before a wrong width.
    _match_columns(estimator, X, rows.shape[1], reset=False)
    return rows, wanted


def code_rows(estimator: Any, codes: Any, n_components: int) -> Rows:
    """The input of `inverse_transform`."""
    rows, wanted = _open(estimator, codes, None)
    if rows.shape[1] != n_components:
        raise ValueError(
            f"X has {rows.shape[1]} columns, but {wanted.estimator} has {n_components} components. "
            "Pass the output of transform."
        )
    return rows.derive(checked_block, wanted)


def is_dask_array(X: Any) -> bool:
    # Whoever holds a Dask array has imported Dask, so we never have to.
    return "dask.array" in sys.modules and isinstance(X, sys.modules["dask.array"].Array)


def _match_columns(estimator: Any, X: Any, n_features: int, *, reset: bool) -> None:
    """scikit-learn's check of names and width, but only where it has something to say."""
    names = getattr(estimator, "feature_names_in_", None)
    if names is None:
        agree = isinstance(X, np.ndarray) or sparse.issparse(X)
    else:
        agree = not reset and hasattr(X, "columns") and names.tolist() == _listed(X.columns)
    if not agree or not (reset or n_features == estimator.n_features_in_):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    if reset:
        estimator.n_features_in_ = n_features
    elif n_features != estimator.n_features_in_:  # scikit-learn cannot count every container's.
        raise ValueError(f"X has {n_features} features, not {estimator.n_features_in_} as in fit.")


def _listed(columns: Any) -> list[Any]:
    return columns.tolist() if hasattr(columns, "tolist") else list(columns)


def _open(
    estimator: Any,
    X: Any,
    dtype: DTypeLike | None,
    *,
    allow_nan: bool = False,
    non_negative: bool = False,
    allow_sparse: bool = True,
    allow_dask: bool = True,
) -> tuple[Rows, Requirements]:
    name = type(estimator).__name__
    requirements = Requirements(name, getattr(X, "columns", None), allow_nan, non_negative)
    if is_dask_array(X):
        if not allow_dask:
            raise ValueError(
                f"{name} needs all rows at once, so it does not take a Dask array. Reduce the "
                "columns with DeflationPCA or summarise the rows with LloydKMeans first, or call "
                "X.compute() if X fits in memory."
            )
        from skunsup._core.data.dask_rows import DaskRows

        return DaskRows(X, dtype or float_type(X.dtype)), requirements
    table = to_table(X)
    if not allow_sparse and sparse.issparse(table):
        raise TypeError(f"{name} does not take sparse input. Convert it with X.toarray().")
    return LocalRows(table, dtype or float_type(table.dtype)), requirements
