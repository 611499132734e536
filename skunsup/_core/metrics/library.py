"""Distances that SciPy, scikit-learn or a user's function measure, with checks on their results."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from skunsup._core.data.blocks import Table
from skunsup._core.data.value_range import LARGEST
from skunsup._core.linalg.products import pack
from skunsup._core.metrics.euclidean import CANCELLED
from skunsup._core.metrics.gower import gower_distances
from skunsup._core.metrics.kernels import MAXIMUM, dense_distances

_BOOLEAN = "dice", "jaccard", "rogerstanimoto", "russellrao", "sokalsneath", "yule"
ANGULAR = "cosine", "correlation", "spearman"
_FARTHEST = LARGEST**2  # Sums of such distances stay finite.
DENSE_ENTRIES = 2**20  # Of sparse rows that are made dense at a time.


class Metric(NamedTuple):
    """SciPy's name or a user's function, and parameters that no longer depend on the data."""

    name: str | Callable[..., float]
    params: dict[str, Any]


def library_distances(X: NDArray, Y: NDArray, metric: Metric) -> NDArray:
    from sklearn.metrics import pairwise

    name, params = metric
    if name == "gower":
        return gower_distances(X, Y, params["kinds"], params["ranges"], params.get("w"))
    if name == "chebyshev" and not params:
        dense_distances(X, pack(Y.T, np.float64), MAXIMUM, block := np.empty((len(X), len(Y))))
        return block
    if name == "haversine":
        block = pairwise.haversine_distances(X, Y)
    elif name == "nan_euclidean":
        origin = np.nan_to_num(np.fmin.reduce(Y))  # Its formula cancels far from zero.
        shifted = X - origin, Y - origin
        block = pairwise.nan_euclidean_distances(*shifted)
        norms = np.add.outer(*(np.nansum(rows**2, axis=1) for rows in shifted))
        _measure_again(block, block**2 < CANCELLED * norms, X, Y, _nan_lengths)
    elif name == "minkowski":
        block, p = cdist(X, Y, name, **params), params["p"]
        out_of_range = (block < 1e-280 ** (1 / p)) | ~np.isfinite(block)
        _measure_again(block, out_of_range, X, Y, partial(_minkowski_lengths, **params))
    elif takes_table(metric):
        block = table_distances(np.vstack([X, Y]), metric)[: len(X), len(X) :].copy()
    elif name in _BOOLEAN:
        block = cdist(X != 0, Y != 0, name, **params)
    else:
        block = cdist(X, Y, name, **params)
    if not (block.min() >= 0 and block.max() <= _FARTHEST):
        _repair(block, X, Y, metric)
    return block


def _measure_again(
    block: NDArray, doubtful: NDArray, X: NDArray, Y: NDArray, lengths: Callable[[NDArray], NDArray]
) -> None:
    """Replace the doubtful distances by the `lengths` of their rows' differences."""
    i, j = np.nonzero(doubtful)
    size = max(1, DENSE_ENTRIES // X.shape[1])
    for start in range(0, len(i), size):
        rows, columns = i[start : start + size], j[start : start + size]
        block[rows, columns] = lengths(X[rows] - Y[columns])


def _nan_lengths(diffs: NDArray) -> NDArray:
    return np.sqrt(np.nanmean(diffs**2, axis=1) * diffs.shape[1])


def _minkowski_lengths(diffs: NDArray, p: float, w: NDArray | float = 1.0) -> NDArray:
    """Relative to the largest difference, so that the powers neither overflow nor all vanish."""
    diffs = np.abs(diffs) * w ** (1 / p)
    largest = diffs.max(axis=1)
    return largest * ((diffs / np.where(largest, largest, 1)[:, None]) ** p).sum(axis=1) ** (1 / p)


def takes_table(metric: Metric) -> bool:
    """Whether it is a function of a whole table, as `AgglomerativeClustering` calls them."""
    if not callable(metric.name):
        return False
    try:
        bound = inspect.signature(metric.name).bind(None, **metric.params)
    except (TypeError, ValueError):
        return False
    return next(iter(bound.arguments.values())) is None  # And not a tuple, for `*args`.


def table_distances(X: Table, metric: Metric) -> NDArray:
    """The finite, square matrix from a metric that `takes_table`."""
    function = metric.name
    assert callable(function)
    D = np.asarray(function(X, **metric.params), np.float64)
    if D.shape != (X.shape[0],) * 2 or not (np.abs(D) <= _FARTHEST).all():
        raise ValueError(
            f"metric={function!r} takes one argument, so it must return finite distances among all "
            f"{X.shape[0]} rows. It returned shape {D.shape}, with values up to {np.max(D)}."
        )
    return D


def _repair(block: NDArray, X: NDArray, Y: NDArray, metric: Metric) -> None:
    """Settle the 0 / 0 of rows that are all zero, and rounded negatives. Refuse all else."""
    if metric.name in ANGULAR:
        block[np.isnan(block)] = 1
    empty = np.ix_(~X.any(axis=1), ~Y.any(axis=1))
    block[empty] = np.nan_to_num(block[empty], posinf=np.inf)
    if metric.name in ("jensenshannon", "mahalanobis"):  # Roots of sums that round below zero.
        for i, j in np.argwhere(np.isnan(block)):
            if np.allclose(X[i] * Y[j].sum(), Y[j] * X[i].sum(), 1e-6, 0):
                block[i, j] = 0
    wrong = ~(block <= _FARTHEST) | (block < -1e-9 * max(1, block.max()))
    if wrong.any():
        i, j = np.argwhere(wrong)[0]
        rows = (np.array2string(row, threshold=6, precision=4) for row in (X[i], Y[j]))
        raise ValueError(
            f"metric={metric.name!r} gives {block[i, j]} between the rows {' and '.join(rows)}. "
            "Distances must be finite and non-negative: choose a metric that suits these rows."
        )
    np.maximum(block, 0, out=block)
