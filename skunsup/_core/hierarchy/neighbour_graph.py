"""A weighted graph of nearest neighbours, and average linkage on it.

The similarity of two clusters is the mean weight w(A, B) / (|A| |B|) of all their pairs, most of
which have no edge. It is reducible, so a nearest-neighbour chain finds the merges.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.hierarchy.edges import Edges, empty_edges
from skunsup._core.hierarchy.union_find import find
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.parallel.planner import SCALAR, steps_per_interrupt
from skunsup._core.simd.jit import inline, kernel

QUANTUM = 2.0**-30  # Sums of its multiples are exact, so w(A, B) equals w(B, A) to the bit.


def n_neighbours(n_rows: int) -> int:
    """A cloud's graph stays connected if this grows as the logarithm."""
    return min(n_rows - 1, 1 + round(math.log2(n_rows)))


def neighbour_graph(found: Neighbours, counts: NDArray) -> sparse.csr_array:
    """w = exp(-(d / min(s_i, s_j))^2), for s a row's mean distance to its neighbours.

    It is halved where only one row counts the other as a neighbour, and multiplied by the lesser
    of their `counts`, relative to the mean.
    """
    (indices, distances), (n, k) = found, found.indices.shape
    scales = distances.mean(axis=1)
    # The smaller scale keeps a sparse region from holding on to a dense one beside it.
    scales = np.maximum(np.minimum(scales[:, None], scales[indices]), distances / 16)
    ratios = np.divide(distances, scales, out=np.zeros((n, k)), where=distances > 0)
    weights = np.exp(-(ratios**2)) * np.minimum(counts[:, None], counts[indices]) / counts.mean()
    weights = np.ceil(weights / 2 / QUANTUM) * QUANTUM
    directed = sparse.csr_array((weights.ravel(), indices.ravel(), np.arange(n + 1) * k), (n, n))
    return directed + directed.T


class _Lists(NamedTuple):
    """Each cluster's edges, as a linked list that ends in -1. Clusters are named by their roots."""

    heads: NDArray
    tails: NDArray
    following: NDArray
    targets: NDArray
    weights: NDArray
    parents: NDArray
    sizes: NDArray
    edge_to: NDArray  # Scratch: the edge to each cluster in the list that is being read, or -1.


def merge_on_graph(graph: sparse.csr_array, counts: NDArray) -> tuple[Edges, NDArray]:
    """The merges, at the heights -log(similarity), and each row's connected component.

    A component is named by one of its rows. No merge joins two components. No height is negative.
    """
    n, starts = len(counts), graph.indptr.astype(np.int64)
    following, tails = np.arange(1, graph.nnz + 1), starts[1:] - 1
    following[tails] = -1
    edges = starts[:-1], tails, following, graph.indices.astype(np.int64), graph.data.copy()
    lists = _Lists(*edges, np.arange(n), counts / counts.mean(), np.full(n, -1))
    merges, chain, n_merges = empty_edges(n - 1), np.empty(n, np.int64), 0
    step = steps_per_interrupt(2000 * SCALAR)
    for start in range(0, n, step):
        n_merges = _follow_chains(lists, start, min(start + step, n), chain, merges, n_merges)
    components = lists.parents
    while ((above := components[components]) != components).any():
        components = above
    merges = merges.take(slice(n_merges))
    heights = -np.log(np.minimum(merges.costs * (counts.min() / counts.mean()), 1))
    return merges._replace(costs=heights + 0.0).by_cost(), components


@kernel
def _follow_chains(
    lists: _Lists, start: int, stop: int, chain: NDArray, merges: Edges, n_merges: int
) -> int:
    for row in range(start, stop):
        chain[0], length = row, int(lists.parents[row] == row)
        while length:
            a, previous = chain[length - 1], chain[length - 2] if length > 1 else -1
            b, similarity = _most_similar(lists, a, previous)
            if b < 0:
                length = 0
            elif b != previous:
                chain[length], length = b, length + 1
            else:
                # The later row names the union, so that its own chain is still to come.
                a, b = min(a, b), max(a, b)
                merges.first[n_merges], merges.second[n_merges] = a, b
                merges.costs[n_merges] = similarity
                lists.following[lists.tails[b]], lists.tails[b] = lists.heads[a], lists.tails[a]
                lists.parents[a], lists.sizes[b] = b, lists.sizes[a] + lists.sizes[b]
                n_merges, length = n_merges + 1, length - 2
    return n_merges


@inline
def _most_similar(lists: _Lists, a: int, previous: int) -> tuple[int, float]:
    """In a tie, `previous`. On the way, a's list is left with one edge to each other cluster."""
    heads, tails, following, targets, weights, parents, sizes, edge_to = lists
    edge, heads[a], last = heads[a], -1, -1
    while edge >= 0:
        b, after = find(parents, targets[edge]), following[edge]
        if edge_to[b] >= 0:
            weights[edge_to[b]] += weights[edge]
        elif b != a:
            if last < 0:
                heads[a] = edge
            else:
                following[last] = edge
            targets[edge], edge_to[b], following[edge], last = b, edge, -1, edge
        edge = after
    tails[a], edge, best, highest = last, heads[a], -1, 0.0
    while edge >= 0:
        b = targets[edge]
        similarity = weights[edge] / (sizes[a] * sizes[b])
        if similarity > highest or (similarity == highest and b == previous):
            best, highest = b, similarity
        edge_to[b], edge = -1, following[edge]
    return best, highest
