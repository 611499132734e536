"""The conductance index: the one score of a partition."""

import warnings
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Table
from skunsup._core.data.rows import Rows
from skunsup._core.hierarchy.dendrogram import cut_tree
from skunsup._core.hierarchy.neighbour_graph import find_neighbours, n_neighbours
from skunsup._core.metrics.library import Metric
from skunsup._core.selection.conductance import conductances, make_graph
from skunsup._core.selection.sample import draw_sample, pairs_in


class Index:
    """Rates any number of partitions of one table. Labels are those of `sample.indices`."""

    def __init__(self, rows: Rows, metric: Metric, weights: NDArray | None = None) -> None:
        self.sample = draw_sample(rows, metric, weights)
        self.n_rows = n = len(self.sample.counts)
        if n > 1:
            self.neighbours = find_neighbours(pairs_in(self.sample, metric), n_neighbours(n))
            self.graph, self.tree = make_graph(self.neighbours, self.sample.counts)

    def score(self, labels: NDArray) -> float:
        """Negative labels are noise."""
        clusters = np.unique(labels[labels >= 0])
        if len(clusters) < 2:
            return 0.0
        codes = np.where(labels < 0, len(clusters), clusters.searchsorted(labels))
        inner, outer, _, _ = conductances(self.graph, codes, len(clusters))
        sizes, counts = np.bincount(codes)[: len(clusters)], self.sample.counts
        shares = np.bincount(codes, counts)[: len(clusters)] / counts.sum()
        evidence = np.log(inner / outer) + 0.5 * np.log(sizes / 100) - 0.5
        return float(shares * (1 - np.log(shares)) @ np.tanh(evidence / 2.5))

    def has_groups(self) -> bool:
        """Whether any cut of the graph's own tree beats a single cluster."""
        sizes = range(2, min(self.n_rows // 4, 128))
        return any(self.score(cut_tree(self.tree, size)) > 0 for size in sizes)


def cluster_score(
    rows: Rows,
    metric: Metric,
    predict: Callable[[Table], NDArray],
    fitted_sizes: NDArray,
    weights: NDArray | None = None,
) -> float:
    """A clusterer's `score`. `predict` labels some of the checked rows, with -1 for noise."""
    index = Index(rows, metric, weights)
    labels = predict(index.sample.table)
    warn_of_ordered_folds(labels, index.sample.counts, fitted_sizes)
    return index.score(labels)


def warn_of_ordered_folds(labels: NDArray, counts: NDArray, fitted_sizes: NDArray) -> None:
    """If the rows fall into the clusters in quite other shares than the training rows did."""
    labels, counts = labels[labels >= 0], counts[labels >= 0]
    if not len(labels) or not fitted_sizes.any():
        return
    shares = np.bincount(labels, counts, len(fitted_sizes)) / counts.sum()
    expected, n = fitted_sizes / fitted_sizes.sum(), counts.sum() ** 2 / (counts @ counts)
    moved = np.abs(shares - expected).sum() / 2
    by_chance = (np.sqrt(expected * (1 - expected)).sum() / 2 + 1) / np.sqrt(n)
    if moved > 0.3 + by_chance:
        warnings.warn(
            "The scored rows fall into the clusters in quite other shares than the training rows "
            "did, so the score misleads. This happens when folds are cut in row order from a "
            "table that is sorted by group. Shuffle them: cv=KFold(5, shuffle=True).",
            stacklevel=5,
        )
