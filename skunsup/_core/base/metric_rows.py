"""From a user's X to checked rows, for estimators that take a `metric` and `metric_params`."""

from typing import Any, cast

from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator

from skunsup._core.base.feature_names import check_labels
from skunsup._core.base.per_row import checked_weights
from skunsup._core.base.validation import query_rows, training_rows
from skunsup._core.data.frames import column_labels
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.library import Metric
from skunsup._core.metrics.mixed_columns import describe_columns, encode_columns
from skunsup._core.metrics.params import ALLOW_MISSING, fit_metric


def training_rows_and_metric(
    estimator: BaseEstimator, X: Any, *, min_rows: int = 2, counts: ArrayLike | None = None
) -> tuple[LocalRows, Metric, NDArray | None]:
    """And the checked `counts`. Under Gower's distance, categories become numbers."""
    name, params = estimator.metric, estimator.metric_params or {}
    is_flat = isinstance(X, list) and all(isinstance(x, float) for x in X[:1])
    if name == "precomputed" and (is_flat or getattr(X, "ndim", 2) == 1):
        raise ValueError(
            "metric='precomputed' takes a square matrix, but X has one dimension. If it is the "
            "output of pdist, pass scipy.spatial.distance.squareform(X)."
        )
    table, allow_nan = X, name in ALLOW_MISSING
    if name == "gower":
        params = {**describe_columns(X), **params}
        table = encode_columns(X, params)
    rows = training_rows(estimator, table, min_rows=min_rows, allow_dask=False, allow_nan=allow_nan)
    checked = checked_weights(counts, X, rows.shape[0], "counts")
    return cast(LocalRows, rows), fit_metric(name, params, rows.table, checked), checked


def query_rows_for_metric(estimator: BaseEstimator, X: Any, metric: Metric) -> LocalRows:
    if metric.name == "gower":
        check_labels(estimator, column_labels(X))  # Or a column would be read as another's kind.
        X = encode_columns(X, metric.params)
    rows = query_rows(estimator, X, allow_dask=False, allow_nan=metric.name in ALLOW_MISSING)
    return cast(LocalRows, rows)
