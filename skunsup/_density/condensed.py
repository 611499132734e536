"""HDBSCAN's condensed tree: the clusters that a falling height passes through.

A cluster splits only where both sides have `min_size` rows. Otherwise the small side's rows leave
it. With the density lambda = 1 / height, its stability is the sum over its rows of
lambda(where the row leaves, or the cluster splits) - lambda(where the cluster was born).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd.jit import kernel

ROOT = 0


class Condensed(NamedTuple):
    """Clusters are numbered from the root, so a parent comes before its children."""

    parents: NDArray
    births: NDArray  # The height at which each split from its parent,
    deaths: NDArray  # and that at which it splits, or its last rows leave.
    stabilities: NDArray


def condense(Z: NDArray, min_size: int) -> tuple[Condensed, NDArray, NDArray]:
    """The tree, and for each row the last cluster that holds it and the height where it leaves."""
    n = len(Z) + 1
    most = 2 * (n // min_size) + 1
    tree = Condensed(np.zeros(most, np.int64), np.full(most, np.inf), *np.zeros((2, most)))
    clusters, exits = np.empty(2 * n - 1, np.int64), np.empty(2 * n - 1)
    n_clusters = _condense(Z, min_size, tree, clusters, exits)
    return Condensed(*(values[:n_clusters] for values in tree)), clusters[:n], exits[:n]


@kernel
def _condense(Z: NDArray, min_size: int, tree: Condensed, clusters: NDArray, exits: NDArray) -> int:
    n, n_clusters = len(Z) + 1, 1
    clusters[-1] = ROOT
    for step in range(n - 2, -1, -1):
        a, b, height, own = int(Z[step, 0]), int(Z[step, 1]), Z[step, 2], clusters[n + step]
        clusters[a] = clusters[b] = own
        if Z[step, 3] < min_size and step < n - 2:  # These rows have left already.
            exits[a] = exits[b] = exits[n + step]
            continue
        exits[a] = exits[b] = tree.deaths[own] = height
        size_a = Z[a - n, 3] if a >= n else 1.0
        size_b = Z[step, 3] - size_a
        n_leaving = size_a * (size_a < min_size) + size_b * (size_b < min_size)
        if n_leaving == 0 and height > 0:  # Equal rows are never parted.
            for child in (a, b):
                clusters[child] = n_clusters
                tree.parents[n_clusters], tree.births[n_clusters] = own, height
                n_clusters += 1
            n_leaving = Z[step, 3]
        if n_leaving:
            tree.stabilities[own] += n_leaving * (1 / height - 1 / tree.births[own])
    return n_clusters
