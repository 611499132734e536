"""The race's row for k-means with bounded sizes."""

from functools import partial
from pkgutil import resolve_name
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import inputs
from .rows import Row

_K = 20


def equal_sizes(X: NDArray, estimator: str, bounds: tuple[str, str], **params: Any) -> NDArray:
    sizes = dict(zip(bounds, (len(X) // _K, -(-len(X) // _K)), strict=True))
    return resolve_name(estimator)(_K, random_state=0, **sizes, **params).fit(X).labels_


def inertia_of_equal_sizes(X: NDArray, labels: NDArray) -> float:
    """About the clusters' own means. Infinite, if their sizes differ by more than a row."""
    if np.ptp(np.bincount(labels, minlength=_K)) > 1:
        return np.inf
    clusters = (X[labels == k].astype(np.float64) for k in range(_K))
    return sum(len(rows) * rows.var(axis=0).sum() for rows in clusters)


_OURS = partial(equal_sizes, estimator="skunsup:LloydKMeans", bounds=("min_size", "max_size"))
_PEER = partial(
    equal_sizes,
    estimator="k_means_constrained:KMeansConstrained",
    bounds=("size_min", "size_max"),
    n_init=1,
)

BOUNDED_ROWS = {
    "bounded-mnist": Row(
        f"k-means of MNIST-50, K = {_K}, equal sizes",
        inputs.mnist_50,
        _OURS,
        {"k-means-constrained": _PEER},
        inertia_of_equal_sizes,
        0.01,
        20,
    )
}
