"""What a user's `metric` and `metric_params` mean."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skunsup._core.data.blocks import Block, Table, as_dense
from skunsup._core.data.memory import check_room
from skunsup._core.data.moments import Moments, block_moments
from skunsup._core.data.rows import LocalRows
from skunsup._core.data.tables import float_type
from skunsup._core.metrics.gower import INTERVAL, column_ranges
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
    "gower": "",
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
    "spearman": "",
    "sqeuclidean": "sqe sqeuclid",
    "yule": "",
}
_NAMES = {alias: name for name, aliases in _ALIASES.items() for alias in [name, *aliases.split()]}
_PARAMETERS = {
    "gower": ["w", "ranges", "kinds", "levels"],
    "haversine": [],
    "jensenshannon": [],
    "mahalanobis": ["VI"],
    "minkowski": ["p", "w"],
    "nan_euclidean": [],
    "precomputed": [],
    "seuclidean": ["V"],
    "spearman": [],
}  # All others take the weights `w`.
_MINKOWSKI = {1: "cityblock", 2: "euclidean", np.inf: "chebyshev"}
_SINGULAR, _FAINT = 1e-13, 1e-4  # Eigenvalues of correlations that are always, and may be, noise.

ALLOW_MISSING = "nan_euclidean", "gower"
METRIC_CONSTRAINTS: dict[str, list[Any]] = {
    "metric": [StrOptions(set(_NAMES)), callable],
    "metric_params": [dict, None],
}


def fit_metric(
    metric: str | Callable[..., float],
    params: dict[str, Any] | None,
    X: Table,
    counts: NDArray | None = None,
) -> Metric:
    """Check a user's choice against the training table, and fix what it estimates from data.

    Each row of the table counts `counts` times.
    """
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
        key: value if key in ("kinds", "levels") else _checked_parameter(key, value, n_features)
        for key, value in params.items()
        if value is not None
    }
    if name == "minkowski" and params.setdefault("p", 2) in _MINKOWSKI:
        name = _MINKOWSKI[params.pop("p")]
    if name == "seuclidean" and "V" not in params:
        params["V"] = _variances(X, _moments(X, counts))
    if name == "mahalanobis" and "VI" not in params:
        params["VI"] = _precision(X, counts)
    if name == "gower":
        ranges = column_ranges(X if counts is None else X[counts > 0])
        params = {"kinds": [INTERVAL] * n_features, "ranges": ranges, **params}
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


def _checked_parameter(key: str, value: ArrayLike, n_features: int) -> NDArray | float:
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


def _moments(X: Table, counts: NDArray | None) -> Moments:
    rows = LocalRows(X, np.float64)
    moments = rows.sum(block_moments)
    if counts is None:
        return moments

    def sums(block: Block, weights: NDArray, mean: NDArray, power: int) -> NDArray:
        return weights @ (as_dense(block) - mean) ** power

    rows = rows.recut(DENSE_ENTRIES // X.shape[1])
    mean = moments.mean + rows.sum(sums, rows.split(counts), moments.mean, 1) / counts.sum()
    squares = rows.sum(sums, rows.split(counts), mean, 2)
    return Moments(np.full(X.shape[1], counts.sum()), mean, squares)


def _variances(X: Table, moments: Moments) -> NDArray:
    """Infinite for a column that is constant but for rounding, which then counts for nothing."""
    variances = moments.squares / np.maximum(moments.count - 1, 1)
    return np.where(variances > _rounding(X, moments.mean) ** 2, variances, np.inf)


def _rounding(X: Table, values: NDArray) -> NDArray:
    return float(np.finfo(float_type(X.dtype)).eps) * np.abs(values)


def _precision(X: Table, counts: NDArray | None) -> NDArray:
    """The inverse covariance, within the span of the rows and whatever the columns' units."""
    job = f"metric='mahalanobis' on {X.shape[1]:,} columns"
    check_room(32 * X.shape[1] ** 2, job, "Reduce them first with DeflationPCA(whiten=True).")
    rows = LocalRows(X, np.float64).recut(DENSE_ENTRIES // X.shape[1])
    moments, counts = _moments(X, counts), np.ones(X.shape[0]) if counts is None else counts
    mean, scale = moments.mean, _variances(X, moments) ** -0.5

    def scatter(block: Block, weights: NDArray) -> NDArray:
        standard = (as_dense(block) - mean) * scale * np.sqrt(weights)[:, None]
        return standard.T @ standard

    variances, axes = np.linalg.eigh(
        rows.sum(scatter, rows.split(counts)) / max(1, counts.sum() - 1)
    )
    # Columns that depend on each other leave a direction with only the variance of their rounding.
    noise = np.minimum((_rounding(X, mean) * scale) ** 2 @ axes**2, _FAINT)
    kept = variances > np.maximum(noise, _SINGULAR * variances[-1])
    whitening = axes[:, kept] / np.sqrt(variances[kept]) * scale[:, None]
    return whitening @ whitening.T
