"""Clusters that may merge only along the edges of a connectivity graph."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.hierarchy.edges import Edges
from skunsup._core.parallel.planner import SCALAR
from skunsup._core.simd.jit import by_type, inline
from skunsup._linkage.clusters import Clusters, cost_between, merge, refresh
from skunsup._linkage.linkages import lance_williams

_NONE = -1


class Graph(NamedTuple):
    """Each cluster has a linked list of arcs. Arcs 2e and 2e + 1 are the directions of edge e.

    Under a geometric linkage, `inner` gives the costs. Under the others it is None, and the edges
    carry them: as in scikit-learn, only pairs of rows that share an edge count.
    """

    linkage: int
    inner: Clusters
    sizes: NDArray
    costs: NDArray  # Per edge.
    ends: NDArray  # Per arc, the slot that it leads to, or _NONE once it is dropped.
    links: NDArray  # Per arc, the next in its list. Then, per slot, the first in its list.
    arc_to: NDArray  # Scratch, kept at _NONE.

    def search_cost(self) -> float:
        inner = 0 if self.inner is None else self.inner.search_cost()
        return (SCALAR * len(self.ends) + inner) / 8  # Even a hub touches only part of the graph.

    def nearest(self, a: int) -> tuple[int, float]:
        refresh(self.inner, a)
        slot, best, arc = a, np.inf, _next_arc(self, len(self.ends) + a)
        while arc != _NONE:
            cost = _arc_cost(self.inner, self, a, arc)
            if cost < best:
                slot, best = self.ends[arc], cost
            arc = _next_arc(self, arc)
        return slot, best

    def merge(self, a: int, b: int, cost: float) -> None:
        ends, costs, size_a, size_b = self.ends, self.costs, self.sizes[a], self.sizes[b]
        last = _mark_arcs(self, b, True)
        arc = self.links[last] = _next_arc(self, len(ends) + a)
        while arc != _NONE:
            parallel = self.arc_to[ends[arc]]
            if parallel != _NONE:
                costs[parallel >> 1] = lance_williams(
                    self.linkage, costs[arc >> 1], costs[parallel >> 1], cost, size_a, size_b, 1.0
                )
            if parallel != _NONE or ends[arc] == b:
                ends[arc] = ends[arc ^ 1] = _NONE
            else:
                ends[arc ^ 1] = b
            arc = _next_arc(self, arc)
        _mark_arcs(self, b, False)
        self.sizes[a], self.sizes[b] = 0.0, size_a + size_b
        merge(self.inner, a, b, cost)


def hold_graph(linkage: int, edges: Edges, sizes: NDArray, inner: Clusters = None) -> Graph:
    n = len(sizes)
    ends = np.column_stack([edges.second, edges.first]).ravel()
    sources = np.column_stack([edges.first, edges.second]).ravel()
    arcs = np.arange(len(ends))
    lists = sparse.csr_array((np.ones(len(arcs), bool), (sources, arcs)), (n, len(arcs)))
    links = np.empty(len(arcs) + n, np.int64)
    links[lists.indices[:-1]] = lists.indices[1:]
    links[lists.indices[lists.indptr[1:] - 1]] = _NONE
    links[len(arcs) :] = lists.indices[lists.indptr[:-1]]
    return Graph(linkage, inner, sizes.copy(), edges.costs, ends, links, np.full(n, _NONE))


@inline
def _next_arc(graph: Graph, link: int) -> int:
    """The next arc that has not been dropped. Those in between leave the list."""
    arc = graph.links[link]
    while arc != _NONE and graph.ends[arc] == _NONE:
        arc = graph.links[arc]
    graph.links[link] = arc
    return arc


@inline
def _mark_arcs(graph: Graph, slot: int, on: bool) -> int:
    """Set or clear `arc_to` for the slot's neighbours, and return the last link of its list."""
    link = len(graph.ends) + slot
    arc = _next_arc(graph, link)
    while arc != _NONE:
        graph.arc_to[graph.ends[arc]] = arc if on else _NONE
        link, arc = arc, _next_arc(graph, arc)
    return link


@by_type
def _arc_cost(inner: Clusters, graph: Graph, a: int, arc: int) -> Callable[..., float]:
    if isinstance(inner, types.NoneType):
        return lambda inner, graph, a, arc: graph.costs[arc >> 1]
    return lambda inner, graph, a, arc: cost_between(inner, a, graph.ends[arc])
