"""The score that the clusterers give to held-out rows."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import STREAMED, plan
from skunsup._core.simd import vectors as v

_NEAREST = read_only(np.empty(0, np.intp))


def separation(distances: NDArray, sizes: NDArray, labels: NDArray | None = None) -> NDArray:
    """Each row's `(b - a) / max(a, b)`, from its distances to the clusters.

    `a` is the distance to the row's own cluster, by default the nearest. `b` is the distance to
    the nearest other one, but at most `a + (m - a) * K / (K - 1)`, where `m` is the size-weighted
    mean distance. That cap stops one far outlier against the rest from scoring nearly 1.
    """
    n_rows, n_clusters = distances.shape
    if n_clusters == 1:
        return np.zeros(n_rows)
    terms, labels = np.empty(n_rows), _NEAREST if labels is None else read_only(labels, np.intp)
    tasks = plan(n_rows, 2 * STREAMED * (n_clusters + 4), multiple=64)
    _separate(tasks, read_only(distances.T), sizes / sizes.sum(), labels, terms)
    return terms


@parallel_kernel
def _separate(
    start: int,
    stop: int,
    thread: int,
    distances: NDArray,
    shares: NDArray,
    labels: NDArray,
    terms: NDArray,
) -> None:
    """`distances` has a row for each cluster."""
    n_clusters, like = len(shares), v.splat(terms, 0.0)
    for i in range(start, stop, v.lanes(like)):
        left, own_labels = stop - i, v.load_first(labels, i, len(labels) - i, like)
        first = second = like + np.inf
        mean = own = like
        for k in range(n_clusters):
            distance = v.load_first(distances, (k, i), left, like)
            first, second = (
                v.minimum(distance, first),
                v.minimum(v.maximum(distance, first), second),
            )
            mean, own = v.fma(distance, shares[k], mean), v.where(own_labels == k, distance, own)
        own = own if len(labels) else first
        cap = own + (mean - own) * (n_clusters / (n_clusters - 1))
        other = v.maximum(v.minimum(cap, v.where(own == first, second, first)), 0.0)
        term = (other - own) / v.maximum(own, other)
        v.store_first(terms, i, left, v.where(other != own, term, 0.0))
