"""The score that both clusterers give to held-out rows."""

import numpy as np
from numpy.typing import NDArray


def separation(distances: NDArray, sizes: NDArray, labels: NDArray | None = None) -> NDArray:
    """Each row's `(b - a) / max(a, b)`, from its distances to the clusters.

    `a` is the distance to the row's own cluster, by default the nearest. `b` is the distance to
    the nearest other one, but at most `a + (m - a) * K / (K - 1)`, where `m` is the size-weighted
    mean distance. That cap stops one far outlier against the rest from scoring nearly 1.
    """
    n_rows, n_clusters = distances.shape
    if n_clusters == 1:
        return np.zeros(n_rows)
    rows, others = np.arange(n_rows), distances.astype(np.float64)
    labels = distances.argmin(axis=1) if labels is None else labels
    own, mean = others[rows, labels], others @ (sizes / sizes.sum())
    others[rows, labels] = np.inf
    nearest = others[rows, others.argmin(axis=1)]  # On short rows, `min` is slower.
    other = np.clip(own + (mean - own) * n_clusters / (n_clusters - 1), 0, nearest)
    larger = np.maximum(own, other)
    return (other - own) / np.where(larger > 0, larger, 1)
