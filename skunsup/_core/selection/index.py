"""The conductance index: the one score of a partition. doc/choosing.rst derives the formulas.

Its constants were fitted on the tables of benchmarks/choosing.py.
"""

import copy
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Table
from skunsup._core.data.rows import Rows
from skunsup._core.hierarchy.branches import Branches
from skunsup._core.hierarchy.neighbour_graph import n_neighbours
from skunsup._core.metrics.library import Metric
from skunsup._core.neighbors.search import nearest_in, nearest_others_in
from skunsup._core.selection.conductance import conductances, make_graph
from skunsup._core.selection.sample import draw_sample, pairs_in, with_copies
from skunsup._core.selection.valleys import coordinates, valley_depths

SMALLEST_GROUP = 5
_TESTED_CUTS = 2, 3, 4, 5, 6, 8, 11, 16, 23, 32, 45, 64, 90
_BEYOND_CHANCE = 3.5  # About one single cloud in twelve reaches it.


class Measures(NamedTuple):
    """Of each cluster."""

    sizes: NDArray  # In distinct rows.
    shares: NDArray
    valleys: NDArray
    inner: NDArray  # These four are as in `Conductances`.
    mutual: NDArray
    outer: NDArray
    kept: NDArray


class Index:
    """Rates any number of partitions of one table. Labels are those of `sample.indices`."""

    def __init__(self, rows: Rows, metric: Metric, weights: NDArray | None = None) -> None:
        self.sample = with_copies(draw_sample(rows, metric, weights), SMALLEST_GROUP)
        self.counts = self.sample.counts / self.sample.counts.mean()
        self.n_rows = n = len(self.counts)
        if n > 1:
            self.pairs = pairs_in(self.sample, metric)
            self.neighbours = nearest_others_in(self.pairs, n_neighbours(n))
            self.graph, self.tree = make_graph(self.neighbours, self.counts)
            radii = self.neighbours.distances.mean(axis=1)
            self.points = coordinates(self.pairs, np.argsort(radii, kind="stable"))
            self.dimension = intrinsic_dimension(self.neighbours.distances)
            # Chance alone gives a higher ratio of conductances among many rows, in few dimensions.
            self._contrast = np.sqrt(self.dimension / np.sqrt(n))

    def score(self, labels: NDArray) -> float:
        """From -1 to 1. Negative labels are noise."""
        if len(np.unique(labels[labels >= 0])) < 2:
            return 0.0
        m = self.measure(labels)
        separations = np.log(m.inner / m.outer * m.sizes**0.4 * self._contrast)
        sharpness = np.tanh((separations + m.valleys / 3 - 0.1) / 4.8)
        # In many dimensions many edges cross any boundary, and modularity ranks them better.
        modularities = np.log(self.dimension / 1.5) / 2 * (m.kept - m.shares)
        terms = (1 - np.log(m.shares) / 4) * sharpness + modularities
        score = float(np.tanh(m.shares @ terms))
        # Only just below 0, so that in a search one fold that shows groups outweighs the others.
        return score if self._has_groups else (score - 1) / 16

    def has_groups(self) -> bool:
        """Whether some branch of the graph's own tree stands apart more than chance allows."""
        return self._has_groups

    @cached_property
    def _has_groups(self) -> bool:
        if self.n_rows < 2 * SMALLEST_GROUP:
            return False
        branches = Branches(self.tree, SMALLEST_GROUP)
        cuts = (branches.cut(size) for size in _TESTED_CUTS if size <= branches.most_clusters)
        for m in (self.measure(self.joined(labels)) for labels in cuts):
            separations = np.log(m.inner / m.mutual * np.sqrt(m.sizes) * self._contrast)
            if (separations + 0.8 * m.valleys.clip(max=4)).max() > _BEYOND_CHANCE:
                return True
        return False

    def measure(self, labels: NDArray) -> Measures:
        clusters = np.flatnonzero(np.bincount(np.maximum(labels, -1) + 1)[1:])
        codes = np.where(labels < 0, len(clusters), clusters.searchsorted(labels))
        sizes = np.bincount(codes, minlength=len(clusters) + 1)
        members = np.argsort(codes.astype(np.int16), kind="stable")
        bounds, sizes = np.concatenate([[0], sizes.cumsum()]), sizes[:-1]
        *found, links = conductances(self.graph, codes, members, bounds)
        depths = valley_depths(self.points, self.counts, members, bounds, links)
        shares = np.bincount(codes, self.counts)[: len(clusters)] / self.n_rows
        return Measures(sizes, shares, depths, *found)

    def joined(self, labels: NDArray) -> NDArray:
        """With each row of noise in the cluster of the nearest row that has one."""
        noise = np.flatnonzero(labels < 0)
        around, joined = labels[self.neighbours.indices[noise]], labels.copy()
        joined[noise] = around[np.arange(len(noise)), (around >= 0).argmax(axis=1)]
        if len(far := np.flatnonzero(joined < 0)):
            joined[far] = labels[nearest_in(self.pairs, far, np.flatnonzero(labels >= 0))]
        return joined

    def reweighted(self, factors: NDArray) -> Self:
        """As if each row had so many times its copies. The graph keeps its edges and its tree."""
        other, graph = copy.copy(self), self.graph
        both = np.repeat(factors, np.diff(graph.starts)) * factors[graph.targets]
        other.graph = graph._replace(weights=graph.weights * both)
        other.counts = self.counts * factors / (self.counts * factors).mean()
        other._has_groups = self._has_groups
        return other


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
