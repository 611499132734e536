"""The score that both clusterers give to held-out rows."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.blocks import read_only
from skunsup._core.jit import kernel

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
    _separate(read_only(distances), sizes / sizes.sum(), labels, terms)
    return terms


@kernel
def _separate(distances: NDArray, shares: NDArray, labels: NDArray, terms: NDArray) -> None:
    n_clusters = len(shares)
    for i in range(len(terms)):
        first, second, mean = np.inf, np.inf, 0.0
        for k in range(n_clusters):
            distance = np.float64(distances[i, k])
            farther = distance if distance > first else first
            first = distance if distance < first else first
            second = farther if farther < second else second
            mean += shares[k] * distance
        own = np.float64(distances[i, labels[i]]) if len(labels) else first
        cap = own + (mean - own) * (n_clusters / (n_clusters - 1))
        other = max(min(second if own == first else first, cap), 0.0)
        terms[i] = (other - own) / max(own, other) if other != own else 0.0
