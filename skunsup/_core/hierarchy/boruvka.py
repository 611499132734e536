"""Boruvka's minimum spanning tree of points, under squared distances or mutual reachability.

In each round every component takes its shortest edge to another, so their number about halves. A
row's last search is a lower bound on all its later ones, and few rows have to search again.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.copies import copy_rows
from skunsup._core.hierarchy.edges import Advance, Edges, empty_edges
from skunsup._core.hierarchy.union_find import find
from skunsup._core.metrics.pairs import Measured
from skunsup._core.metrics.pairwise import Metric, prepare
from skunsup._core.neighbors.candidates import (
    make_candidates,
    nearest_candidates,
    refill_and_search,
)
from skunsup._core.neighbors.core_distances import core_distances, squared_cores_in_tree
from skunsup._core.neighbors.cost_bounds import bound_points
from skunsup._core.neighbors.costs import GROUP, OFFSET, REACHABILITY, SQUARED_DISTANCE, make_terms
from skunsup._core.neighbors.kd_search import kd_nearest, splits_that_prune
from skunsup._core.neighbors.kd_tree import Splits, bounding_boxes, make_kd_tree
from skunsup._core.simd.jit import kernel

_SAMPLE_STEP = 64  # In large components, one row in so many searches first, to bound the others.


class Forest(NamedTuple):
    components: NDArray  # Of each row.
    neighbours: NDArray  # Each row's nearest in another component, or else -1,
    bounds: NDArray  # and its cost, or else a lower bound.
    shortest: NDArray  # The cost of each component's shortest known edge,
    sources: NDArray  # and its own end of that edge.

    def limits(self, rows: NDArray) -> NDArray:
        return self.shortest[self.components[rows]]


def edge_search(X: NDArray, min_samples: int, counts: NDArray) -> "_KDSearch | _ListSearch":
    """Costs are squared distances, raised to both rows' squared core distances, `core_costs`."""
    if in_tree := splits_that_prune(X):
        return _KDSearch(X, min_samples, counts, *in_tree)
    return _ListSearch(X, min_samples, counts)


def boruvka(index: "_KDSearch | _ListSearch", advance: Advance) -> Edges:
    n = n_components = len(index.order)
    components, neighbours, bounds = np.arange(n), np.full(n, -1), index.core_costs[index.order]
    edges, queries, largest = empty_edges(n - 1), np.empty(n, np.int64), 0
    while (before := n_components) > 1:
        shortest, sources = np.full(n_components, np.inf), np.empty(n_components, np.int64)
        shortest[largest] = -np.inf  # It would take longest to search, and the others find it.
        forest = Forest(components, neighbours, bounds, shortest, sources)
        index.find_shortest_edges(forest, queries[: _list_queries(forest, queries)])
        parents, numbers, sizes = np.arange(before), *np.zeros((2, before), np.int64)
        n_components = _join(forest, parents, numbers, sizes, edges.take(slice(n - before, None)))
        largest = int(sizes.argmax())
        advance(before - n_components)
    return edges.renamed(index.order)


class _KDSearch:
    def __init__(
        self, X: NDArray, min_samples: int, counts: NDArray, order: NDArray, splits: Splits
    ) -> None:
        self.order, terms = order, make_terms(np.arange(len(X)))
        self.tree = make_kd_tree(copy_rows(X, np.float64, order), terms, splits)
        self.kind = SQUARED_DISTANCE if min_samples == 1 else REACHABILITY
        if min_samples > 1 and counts.sum() > min_samples + 1:
            self.core_costs = np.empty(len(X))
            self.core_costs[order] = squared_cores_in_tree(
                self.tree, self.tree.points, min_samples, counts[order]
            )
        else:
            self.core_costs = _squared_cores(X, min_samples, counts)
        terms[:, OFFSET] = self.core_costs[order]

    def find_shortest_edges(self, forest: Forest, queries: NDArray) -> None:
        points, terms, starts = self.tree[:3]
        terms[:, GROUP] = forest.components
        tree = self.tree._replace(term_boxes=bounding_boxes(terms, starts))
        are_large = len(forest.shortest) * _SAMPLE_STEP * 4 < len(points)
        for rows in [queries[::_SAMPLE_STEP].copy(), queries] if are_large else [queries]:
            found = kd_nearest(tree, points, terms, rows, forest.limits(rows), self.kind)
            _record(forest, rows, *found)


class _ListSearch:
    def __init__(self, X: NDArray, min_samples: int, counts: NDArray) -> None:
        self.order, self.core_costs = np.arange(len(X)), _squared_cores(X, min_samples, counts)
        terms = make_terms(self.order, self.core_costs)
        self.state = make_candidates(
            bound_points(copy_rows(X, np.float64), terms, are_centres=False)
        )

    def find_shortest_edges(self, forest: Forest, queries: NDArray) -> None:
        self.state.bounded.terms[:, GROUP] = forest.components
        _record(forest, queries, *nearest_candidates(self.state, queries))
        if len(queries := queries[forest.bounds[queries] < forest.limits(queries)]):
            _record(forest, queries, *refill_and_search(self.state, queries))


def _squared_cores(X: NDArray, min_samples: int, counts: NDArray) -> NDArray:
    return core_distances(Measured(prepare(X, Metric("sqeuclidean", {}))), min_samples, counts)


@kernel
def _list_queries(forest: Forest, queries: NDArray) -> int:
    """Offer the known edges that still lead out, and list the rows that may have a shorter one."""
    (components, neighbours, bounds, shortest, sources), count = forest, 0
    for i in range(len(components)):
        own = components[i]
        if neighbours[i] >= 0 and components[neighbours[i]] == own:
            neighbours[i] = -1
        if neighbours[i] >= 0 and bounds[i] < shortest[own]:
            shortest[own], sources[own] = bounds[i], i
    for i in range(len(components)):
        queries[count] = i
        count += bounds[i] < shortest[components[i]]
    return count


@kernel
def _record(forest: Forest, queries: NDArray, found: NDArray, costs: NDArray) -> None:
    components, neighbours, bounds, shortest, sources = forest
    for k in range(len(queries)):
        i, own = queries[k], components[queries[k]]
        if neighbours[i] < 0:
            neighbours[i], bounds[i] = found[k], max(costs[k], bounds[i])
            if found[k] >= 0 and costs[k] < shortest[own]:
                shortest[own], sources[own] = costs[k], i


@kernel
def _join(forest: Forest, parents: NDArray, numbers: NDArray, sizes: NDArray, new: Edges) -> int:
    """Add each component's edge, number and count the new components, and return how many."""
    (components, neighbours, _, shortest, sources), n_edges, count = forest, 0, 0
    for own in range(len(parents)):
        if shortest[own] < 0:
            continue
        i, j = sources[own], neighbours[sources[own]]
        a, b = find(parents, own), find(parents, components[j])
        if a != b:  # A cycle can only be of equal edges, so any one of them may go.
            parents[max(a, b)] = min(a, b)
            new.first[n_edges], new.second[n_edges], new.costs[n_edges] = i, j, shortest[own]
            n_edges += 1
    for own in range(len(parents)):
        numbers[own] = count if parents[own] == own else numbers[parents[own]]
        count += parents[own] == own
    for i in range(len(components)):
        components[i] = numbers[components[i]]
        sizes[components[i]] += 1
    return count
