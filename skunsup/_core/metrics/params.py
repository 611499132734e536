"""What a user's `metric` and `metric_params` mean."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import as_dense
from skunsup._core.data.moments import block_moments
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.library import DENSE_ENTRIES, Metric
from skunsup._core.sklearn_private import StrOptions

_ALIASES = {
    "braycurtis": "",
    "canberra": "",
    "chebyshev": "chebychev cheby cheb ch infinity",
    "correlation": "co",
    "cosine": "cos",
    "dice": "",
    "euclidean": "l2 euclid eu e",
    "hamming": "matching hamm ha h",
    "haversine": "",
    "jaccard": "jacc ja j",
    "jensenshannon": "js",
    "mahalanobis": "mahal mah",
    "cityblock": "manhattan l1 cblock cb c",
    "minkowski": "mi m pnorm p",
    "nan_euclidean": "",
    "precomputed": "",
    "rogerstanimoto": "sokalmichener",
    "russellrao": "",
    "seuclidean": "se s",
    "sokalsneath": "",
    "sqeuclidean": "sqe sqeuclid",
    "yule": "",
}
_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in [name, *aliases.split()]}
_PARAMETERS = {
    "haversine": [],
    "jensenshannon": [],
    "mahalanobis": ["VI"],
    "minkowski": ["p", "w"],
    "nan_euclidean": [],
    "precomputed": [],
    "seuclidean": ["V"],
}  # All others take the weights `w`.
_MINKOWSKI = {1: "cityblock", 2: "euclidean", np.inf: "chebyshev"}

METRIC_CONSTRAINTS: dict[str, list[Any]] = {
    "metric": [StrOptions(set(_NAMES)), callable],
    "metric_params": [dict, None],
}


def fit_metric(metric: Any, params: dict[str, Any] | None, X: Any) -> Metric:
    """Check a user's choice against the training table, and fix what it estimates from data."""
    params = dict(params or {})
    if callable(metric):
        return Metric(metric, params)
    name, n_features = _NAMES[metric], X.shape[1]
    allowed = _PARAMETERS.get(name, ["w"])
    if unknown := [key for key in params if key not in allowed]:
        raise ValueError(
            f"metric={metric!r} takes no {unknown[0]!r} in metric_params. "
            f"It takes {' and '.join(map(repr, allowed)) or 'none'}."
        )
    params = {
        key: _checked_parameter(key, value, n_features)
        for key, value in params.items()
        if value is not None
    }
    if name == "minkowski" and params.setdefault("p", 2) in _MINKOWSKI:
        name = _MINKOWSKI[params.pop("p")]
    if name == "seuclidean" and "V" not in params:
        params["V"] = _variances(X)
    if name == "mahalanobis" and "VI" not in params:
        params["VI"] = _precision(X)
    if name == "haversine" and n_features != 2:
        raise ValueError(
            f"metric='haversine' needs 2 columns, not {n_features}: latitude and longitude, in "
            "radians."
        )
    if name == "haversine" and (largest := max(X.max(), -float(X.min()))) > 6.3:
        raise ValueError(
            f"metric='haversine' takes radians, but X holds {largest:.6g}, which is more than a "
            "full turn. Convert degrees with np.radians(X)."
        )
    return Metric(name, params)


def _checked_parameter(key: str, value: Any, n_features: int) -> Any:
    array = np.array(value, np.float64)
    shape = {"p": (), "VI": (n_features, n_features)}.get(key, (n_features,))
    if array.shape != shape:
        raise ValueError(f"metric_params[{key!r}] has shape {array.shape}. It must have {shape}.")
    valid, wanted = {
        "w": (np.isfinite(array) & (array >= 0), "finite and non-negative"),
        "VI": (np.isfinite(array), "finite"),
    }.get(key, (array > 0, "positive"))
    if not valid.all():
        raise ValueError(f"metric_params[{key!r}] holds {array[~valid][0]}. It must be {wanted}.")
    return array if shape else float(array)


def _variances(X: Any) -> NDArray:
    """Infinite for a constant column, which then counts for nothing."""
    squares = LocalRows(X, np.float64).sum(block_moments).squares
    return np.where(squares > 0, squares / max(1, X.shape[0] - 1), np.inf)


def _precision(X: Any) -> NDArray:
    """The inverse covariance, within the span of the rows and whatever the columns' units."""
    rows = LocalRows(X, np.float64).recut(DENSE_ENTRIES // X.shape[1])
    mean, scale = rows.sum(block_moments).mean, _variances(X) ** -0.5

    def scatter(block: Any) -> NDArray:
        standard = (as_dense(block) - mean) * scale
        return standard.T @ standard

    correlation = rows.sum(scatter) / max(1, X.shape[0] - 1)
    return np.linalg.pinv(correlation, 1e-13, hermitian=True) * scale * scale[:, None]
