"""The conductance index: the one score of a partition. doc/choosing.rst gives the formulas.

Its constants were fitted on the tables of benchmarks/choosing.py, and on others like them.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Table
from skunsup._core.data.rows import Rows
from skunsup._core.hierarchy.branches import Branches
from skunsup._core.metrics.library import Metric
from skunsup._core.neighbors.search import nearest_in
from skunsup._core.selection.boundaries import MOST_A_SIDE
from skunsup._core.selection.conductance import Graph, make_graph
from skunsup._core.selection.coordinates import coordinates
from skunsup._core.selection.neighbourhood import SMALLEST_GROUP, neighbourhood
from skunsup._core.selection.partition import Partition
from skunsup._core.selection.sample import MOST_ROWS, draw_sample
from skunsup._core.selection.topics import has_topics

_TESTED_CUTS = 2, 3, 4, 5, 6, 8, 11, 16, 23, 32, 45, 64, 90
_CONVINCING = 5  # A separation that chance hardly gives to any of a hundred candidates.


class Weighting(NamedTuple):
    graph: Graph
    masses: NDArray  # For the density,
    counts: NDArray  # and for the clusters' shares. Each has the mean 1.


class Measures(NamedTuple):
    """Of each cluster."""

    separations: NDArray
    depths: NDArray  # Of the valley towards its neighbour.
    inner: NDArray  # The conductance of its best cut.
    kept: NDArray  # The share of its volume that stays within it.
    best_separation: float  # Of those that could be a group.


class Index:
    """Rates any number of partitions of one table. Labels are those of `sample.indices`."""

    def __init__(self, rows: Rows, metric: Metric, weights: NDArray | None = None) -> None:
        self.sample = draw_sample(rows, metric, weights)
        self.is_sampled = self.n_rows == MOST_ROWS
        if self.n_rows > 1:
            self.sample, _, self.pairs, self.neighbours, masses = neighbourhood(self.sample, metric)
            self.graph, self.tree = make_graph(self.pairs, self.neighbours, masses)
            self._weighting = Weighting(self.graph, masses, self.counts)
            # Unlike the sample's own order, this one does not change with the units.
            self._densest_first = np.argsort(self.neighbours.distances.sum(axis=1), kind="stable")
            self.points = coordinates(self.pairs, self._densest_first)
            self.dimension = intrinsic_dimension(self.neighbours.distances)

    @property
    def n_rows(self) -> int:
        return len(self.sample.counts)

    @cached_property
    def counts(self) -> NDArray:
        return self.sample.counts / self.sample.counts.mean()

    def score(self, labels: NDArray) -> float:
        """From -1 to 1. Negative labels are noise."""
        return float(self.scores(labels, [])[0])

    def scores(self, labels: NDArray, reweightings: Sequence[Weighting]) -> NDArray:
        """The score, and then what it is under each other weighting of the rows."""
        if len(np.unique(labels[labels >= 0])) < 2:
            return np.zeros(1 + len(reweightings))
        partition, weightings = self._partition(labels), [self._weighting, *reweightings]
        measured = [self._measure(partition, weighting) for weighting in weightings]
        scores = np.array([*map(partial(self._rate, partition, labels >= 0), measured, weightings)])
        if measured[0].best_separation > _CONVINCING or self.has_groups:
            return scores
        # Only just below 0, so that in a search one fold that shows groups outweighs the others.
        return (scores - 1) / 18

    @cached_property
    def has_groups(self) -> bool:
        if self.n_rows < 2 * SMALLEST_GROUP:
            return False
        return self._has_separate_branch() or has_topics(
            self.points, self.neighbours, self.dimension, self._densest_first
        )

    def _has_separate_branch(self) -> bool:
        """Whether some branch of the graph's own tree stands apart more than chance allows."""
        # About one single cloud in 20 reaches it. Few rows have few branches to try.
        beyond_chance = np.clip(3.3 + np.log(self.n_rows) / 5, 4.2, 4.55)
        branches = Branches(self.tree, SMALLEST_GROUP)
        cuts = (branches.cut(size) for size in _TESTED_CUTS if size <= branches.most_clusters)
        return any(
            self._measure(partition, self._weighting).best_separation > beyond_chance
            for partition in map(self._partition, cuts)
        )

    def reweighted(self, factors: NDArray) -> Weighting:
        """As if each row had so many times its copies. The graph keeps its edges and its tree."""
        graph, *weights = self._weighting
        both = np.repeat(factors, np.diff(graph.starts)) * factors[graph.targets]
        masses, counts = (each * factors / (each * factors).mean() for each in weights)
        return Weighting(graph._replace(weights=graph.weights * both), masses, counts)

    def joined(self, labels: NDArray) -> NDArray:
        """With each row of noise in the cluster of the nearest row that has one."""
        if not len(noise := np.flatnonzero(labels < 0)):
            return labels
        around, joined = labels[self.neighbours.indices[noise]], labels.copy()
        joined[noise] = around[np.arange(len(noise)), (around >= 0).argmax(axis=1)]
        if len(far := np.flatnonzero(joined < 0)):
            joined[far] = labels[nearest_in(self.pairs, far, np.flatnonzero(labels >= 0))]
        return joined

    def _partition(self, labels: NDArray) -> Partition:
        return Partition(self.joined(labels), self.graph, self.points, self._densest_first)

    def _measure(self, partition: Partition, weighting: Weighting) -> Measures:
        graph, masses, _ = weighting
        found = partition.conductances if graph is self.graph else partition.conductances_in(graph)
        depths = partition.valleys(masses, self.dimension)
        # Chance alone gives higher ratios to small parts of a table, and in few dimensions.
        chance = np.cbrt(self.n_rows / partition.sizes / self.dimension**2)
        separations = np.log(found.inner / found.outer / chance) + 2.5 * np.arcsinh(depths / 3)
        # Not a few rows of noise that hardly cohere, nor a whole cloud beside its outliers.
        is_group = (found.kept > 1 / 3) & (partition.sizes < 3 / 4 * self.n_rows)
        best = separations[is_group].max(initial=-np.inf)
        return Measures(separations, depths, found.inner, found.kept, best)

    def _rate(
        self, partition: Partition, is_counted: NDArray, measures: Measures, weighting: Weighting
    ) -> float:
        n, sizes, d = self.n_rows, partition.sizes, self.dimension
        shares = np.bincount(partition.labels, weighting.counts * is_counted) / n
        modularities = measures.kept - shares
        cohesions = (modularities / (1 - shares).clip(min=1 / n)).clip(min=1e-3)
        # A small cluster's valley cannot be many standard errors deep, however empty it is.
        emptiness = measures.depths / np.sqrt(np.minimum(sizes, n - sizes).clip(max=MOST_A_SIDE))
        apart = 0.45 * measures.separations + 1.5 * emptiness + 0.7 * np.log(cohesions)

        valleys = np.arcsinh(partition.inner_valleys(weighting.masses, d) / 3)
        # The best cut of one cloud of m rows has a conductance near m^(-1/d).
        firmness = np.log(measures.inner) + np.log(sizes) / max(d, 1.5) + 1.25
        whole = 1.2 * shares * firmness - valleys - np.log(partition.inner_gaps).clip(-1, 2) / 4

        # Chance digs deeper valleys among more rows, and in fewer dimensions.
        chance = 1.6 + 0.85 * (1 - 1.5 * modularities) * np.log(n / 1000) - np.log(d) / 5
        # A cluster of most rows has no modularity to earn, so its pieces would outscore it.
        stakes = 1.4 * shares - np.log(shares)
        terms = stakes * np.tanh(apart + whole - chance) + 1.8 * np.log(d) * modularities
        return np.tanh(shares @ (terms + 1) / 6)


def intrinsic_dimension(distances: NDArray) -> float:
    """Levina and Bickel's (2004) estimate, from how fast the distances to the neighbours grow."""
    nearer, last = distances[:, :-1], distances[:, -1:]
    ratios = np.divide(nearer, last, out=np.ones_like(nearer), where=last > 0).clip(min=1e-3)
    return float(np.clip(ratios.size / max(-np.log(ratios).sum(), 1e-9), 1, 30))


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
    labels, counts = labels[labels >= 0], counts[labels >= 0] / counts.max()
    if not len(labels) or not fitted_sizes.any():
        return
    shares = np.bincount(labels, counts, len(fitted_sizes))[: len(fitted_sizes)] / counts.sum()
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
