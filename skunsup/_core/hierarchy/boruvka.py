"""Boruvka's minimum spanning tree of points, under their distances or mutual reachability.

In each round every component takes its shortest edge to another, so their number about halves. A
row's last search is a lower bound on all its later ones, and few rows have to search again.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.copies import copy_rows
from skunsup._core.hierarchy.edges import Advance, Edges, empty_edges
from skunsup._core.hierarchy.union_find import find
from skunsup._core.metrics.kernels import SQUARED
from skunsup._core.metrics.pairs import Measured
from skunsup._core.neighbors.candidates import (
    LIST_LENGTH,
    make_candidates,
    nearest_candidates,
    refill_and_search,
    start_lists,
)
from skunsup._core.neighbors.core_distances import (
    core_distances,
    cores_and_neighbours,
    cores_in_tree,
)
from skunsup._core.neighbors.cost_bounds import bound_points
from skunsup._core.neighbors.costs import GROUP, OFFSET, REACHABILITY, SQUARED_DISTANCE, make_terms
from skunsup._core.neighbors.kd_search import kd_nearest, splits_that_prune
from skunsup._core.neighbors.kd_tree import Splits, bounding_boxes, make_kd_tree
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._core.simd.atomics import atomic_load, compare_and_swap
from skunsup._core.simd.jit import inline, kernel

_SAMPLE_STEP = 64  # In large components, one row in so many searches first, to bound the others.
_UNKNOWN, _NO_EDGE = -1, -2  # In place of a source. Their bounds are infinity and minus infinity.


class Forest(NamedTuple):
    components: NDArray  # Of each row.
    neighbours: NDArray  # Each row's nearest in another component, or else -1,
    bounds: NDArray  # and its cost, or else a lower bound.
    limits: NDArray  # For each row, the cost of its component's shortest known edge.
    sources: NDArray  # For each component, its own end of that edge.

    def open_rows(self) -> NDArray:
        """Those that may have an edge below their limit. It brings the limits up to date."""
        is_open = np.empty(len(self.limits), bool)
        _set_limits(plan(len(is_open), SCALAR, multiple=64), self, is_open)
        return is_open.nonzero()[0]

    def record(self, queries: NDArray, found: NDArray, costs: NDArray) -> None:
        _record(plan(len(queries), 6 * SCALAR), self, queries, found, costs)


def edge_search(
    pairs: Measured, min_samples: int, counts: NDArray
) -> "_KDSearch | _ListSearch | None":
    """For dense rows under "sqeuclidean" or "cityblock". The latter need a k-d tree that prunes.

    Costs are those distances, raised to both rows' core distances, `core_costs`.
    """
    if in_tree := splits_that_prune(pairs.points.rows, pairs.kind):
        return _KDSearch(pairs, min_samples, counts, *in_tree)
    return _ListSearch(pairs, min_samples, counts) if pairs.kind is SQUARED else None


def boruvka(index: "_KDSearch | _ListSearch", advance: Advance) -> Edges:
    n = n_components = len(index.order)
    bounds = np.append(index.terms[:, OFFSET], [-np.inf, np.inf])
    forest = Forest(np.arange(n), np.full(n, -1), bounds, np.empty(n), np.full(n, _UNKNOWN))
    edges, sizes = empty_edges(n - 1), np.ones(n, np.int64)
    while (before := n_components) > 1:
        index.find_shortest_edges(forest)
        numbers, new_edges = np.arange(before), edges.take(slice(n - before, None))
        n_components = _join(forest, numbers, sizes, new_edges)
        sources, old = np.full(n_components, _UNKNOWN), forest.components
        # The largest would take longest to search, and the others find it.
        sources[sizes[:n_components].argmax()] = _NO_EDGE
        forest = forest._replace(components=np.empty_like(old), sources=sources)
        _renumber(plan(n, 4 * SCALAR, multiple=64), forest, old, numbers, index.terms)
        advance(before - n_components)
    return edges.renamed(index.order)


class _KDSearch:
    def __init__(
        self, pairs: Measured, min_samples: int, counts: NDArray, order: NDArray, splits: Splits
    ) -> None:
        self.order, self.terms = order, make_terms(np.arange(pairs.n_rows))
        points = copy_rows(pairs.points.rows, np.float64, order)
        self.tree = make_kd_tree(points, self.terms, splits, pairs.kind)
        self.kind = SQUARED_DISTANCE if min_samples == 1 else REACHABILITY
        if min_samples > 1 and counts.sum() > min_samples + 1:
            self.core_costs = np.empty(pairs.n_rows)
            self.core_costs[order] = cores_in_tree(self.tree, points, min_samples, counts[order])
        else:
            self.core_costs = core_distances(pairs, min_samples, counts)
        self.terms[:, OFFSET] = self.core_costs[order]

    def find_shortest_edges(self, forest: Forest) -> None:
        tree = self.tree._replace(term_boxes=bounding_boxes(self.terms, self.tree.starts))
        are_large = len(forest.sources) * _SAMPLE_STEP * 4 < len(self.order)
        for step in (_SAMPLE_STEP, 1) if are_large else (1,):
            queries = np.ascontiguousarray(forest.open_rows()[::step])
            forest.record(queries, *kd_nearest(tree, queries, self.kind, forest.limits))


class _ListSearch:
    def __init__(self, pairs: Measured, min_samples: int, counts: NDArray) -> None:
        self.order, self.core_costs = np.arange(pairs.n_rows), np.zeros(pairs.n_rows)
        self.terms, points = make_terms(self.order), copy_rows(pairs.points.rows, np.float64)
        self.state = make_candidates(bound_points(points, self.terms, are_centres=False))
        if min_samples > 1:
            self.core_costs, nearest = cores_and_neighbours(pairs, min_samples, counts, LIST_LENGTH)
            self.terms[:, OFFSET] = self.core_costs
            start_lists(self.state, nearest)

    def find_shortest_edges(self, forest: Forest) -> None:
        for search in nearest_candidates, refill_and_search:
            if len(queries := forest.open_rows()):
                forest.record(queries, *search(self.state, queries))


@inline
def _offer(forest: Forest, i: int) -> None:
    """Make row i's edge that of its component, if it is shorter. The first row wins a tie."""
    own, cost = forest.components[i], forest.bounds[i]
    while True:
        rival = atomic_load(forest.sources, own)
        is_better = (cost < forest.bounds[rival]) | ((cost == forest.bounds[rival]) & (i < rival))
        if not is_better or compare_and_swap(forest.sources, own, rival, i):
            return


@parallel_kernel
def _set_limits(start: int, stop: int, thread: int, forest: Forest, is_open: NDArray) -> None:
    components, _, bounds, limits, sources = forest
    for i in range(np.uint64(start), np.uint64(stop)):
        limits[i] = bounds[sources[np.uint64(components[i])]]
        is_open[i] = bounds[i] < limits[i]


@parallel_kernel
def _record(
    start: int,
    stop: int,
    thread: int,
    forest: Forest,
    queries: NDArray,
    found: NDArray,
    costs: NDArray,
) -> None:
    for k in range(start, stop):
        i = queries[k]
        forest.neighbours[i], forest.bounds[i] = found[k], max(costs[k], forest.bounds[i])
        if found[k] >= 0:
            _offer(forest, i)


@kernel
def _join(forest: Forest, numbers: NDArray, sizes: NDArray, new: Edges) -> int:
    """Add each component's edge, and return how many components are left.

    `numbers` starts as a union-find forest, and ends as each component's new number.
    """
    (components, neighbours, bounds, _, sources), n_edges, count = forest, 0, 0
    for own in range(len(numbers)):
        i = sources[own]
        if i >= 0:
            j = neighbours[np.uint64(i)]
            a, b = find(numbers, own), find(numbers, components[np.uint64(j)])
            if a != b:  # A cycle can only be of equal edges, so any one of them may go.
                numbers[np.uint64(max(a, b))] = min(a, b)
                new.first[n_edges], new.second[n_edges], new.costs[n_edges] = i, j, bounds[i]
                n_edges += 1
    for own in range(len(numbers)):
        parent, size = numbers[own], sizes[own]
        numbers[own], sizes[own] = count, 0
        numbers[own] = numbers[np.uint64(parent)]  # A parent comes first.
        sizes[np.uint64(numbers[own])] += size
        count += parent == own
    return count


@parallel_kernel
def _renumber(
    start: int,
    stop: int,
    thread: int,
    forest: Forest,
    old: NDArray,
    numbers: NDArray,
    terms: NDArray,
) -> None:
    """Move the rows from their `old` components, and offer the edges that still lead out."""
    for i in range(start, stop):
        at = np.uint64(i)
        own, j = numbers[np.uint64(old[at])], forest.neighbours[at]
        forest.components[at] = terms[at, GROUP] = own
        leads_out = (j >= 0) & (numbers[np.uint64(old[j])] != own)
        forest.neighbours[at] = j if leads_out else -1
        if leads_out:
            _offer(forest, i)
