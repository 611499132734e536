"""From a tree to labels, where a cluster may need a least size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.branches import Branches
from skunsup._core.hierarchy.dendrogram import count_clusters, cut_tree, number_in_order
from skunsup._core.metrics.pairs import Pairs
from skunsup._core.neighbors.search import nearest_in


class Cut(NamedTuple):
    """At `height` if there is one, and otherwise into `n_clusters`."""

    n_clusters: int
    height: float | None = None
    min_size: int | None = None


def cut_labels(
    Z: NDArray, cut: Cut, counts: NDArray | None, is_constrained: bool, pairs: Callable[[], Pairs]
) -> NDArray:
    """`pairs()` are those of the training rows, which only small branches need."""
    n_clusters, height, min_size = cut
    if height is not None:
        # With a graph, scikit-learn counts only the merges that are too high themselves.
        n_clusters = count_clusters(Z, height, in_order=not is_constrained)
    if min_size is None:
        return cut_tree(Z, n_clusters)
    if height is None:
        labels = _highest_branches(Branches(Z, min_size, counts), n_clusters, min_size)
    else:
        labels = cut_tree(Z, n_clusters)
        labels[np.bincount(labels, counts)[labels] < min_size] = -1
    return join_nearest(labels, counts, pairs)


def join_nearest(labels: NDArray, counts: NDArray | None, pairs: Callable[[], Pairs]) -> NDArray:
    """Give each row that is labelled -1 the cluster of the nearest row that has one."""
    labels, left_over = number_in_order(labels), np.flatnonzero(labels < 0)
    if labels.max() <= 0:
        return np.zeros_like(labels)
    if len(left_over):
        members = np.flatnonzero((labels >= 0) & (counts is None or counts > 0))
        labels[left_over] = labels[nearest_in(pairs(), left_over, members)]
    return number_in_order(labels)


def _highest_branches(branches: Branches, n_clusters: int, min_size: int) -> NDArray:
    if n_clusters > (most := branches.most_clusters):
        raise ValueError(
            f"The tree has only {most} branch(es) of min_cluster_size={min_size} rows, so it "
            f"cannot give n_clusters={n_clusters}. Set n_clusters to {most} or fewer, or lower "
            "min_cluster_size."
        )
    return branches.cut(n_clusters)
