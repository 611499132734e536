"""Kruskal's minimum spanning tree of a list of edges."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.edges import Edges
from skunsup._core.hierarchy.union_find import find
from skunsup._core.simd.jit import kernel


class SpanningTree(NamedTuple):
    edges: Edges  # In order of cost.
    leaves: NDArray  # The rows, in the order of the tree's dendrogram,
    heights: NDArray  # and the height at which each joins the next.


def kruskal(edges: Edges, n_rows: int) -> SpanningTree:
    """For a connected graph."""
    order, leaves, heights = np.argsort(edges.costs), np.empty(n_rows, np.int64), np.empty(n_rows)
    parents, tails, following = np.tile(np.arange(n_rows), (3, 1))
    _kruskal(*edges, order, parents, tails, following, heights, leaves)
    return SpanningTree(edges.take(order[: n_rows - 1]), leaves, heights[leaves])


@kernel
def _kruskal(
    first: NDArray,
    second: NDArray,
    costs: NDArray,
    order: NDArray,
    parents: NDArray,
    tails: NDArray,
    following: NDArray,
    heights: NDArray,
    leaves: NDArray,
) -> None:
    """Each set is also a linked list that starts at its root. Chosen edges overwrite `order`."""
    count = 0
    for k in range(len(order)):
        edge = order[k]
        a, b = find(parents, first[edge]), find(parents, second[edge])
        if a != b:
            following[tails[a]], heights[tails[a]] = b, costs[edge]
            parents[b], tails[a], order[count] = a, tails[b], edge
            count += 1
    leaf = find(parents, first[0])
    for k in range(len(leaves)):
        leaves[k], leaf = leaf, following[leaf]
    heights[leaf] = 0.0
