"""How weakly each cluster is joined to the others, and how weakly to itself, in a neighbour graph.

A conductance is the weight of the edges between two sets of rows, over the volume of one of them.
A set's volume is the weight of all its rows' edges.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csgraph

from skunsup._core.hierarchy.dendrogram import linkage_matrix
from skunsup._core.hierarchy.neighbour_graph import QUANTUM, merge_on_graph, neighbour_graph
from skunsup._core.hierarchy.spanning_tree import minimum_spanning_tree
from skunsup._core.metrics.pairs import Pairs
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.simd.jit import kernel

_SLACK = 0.2  # Of a row's mean volume, added to each cut, so that small sets need clearer gaps.
_SMALLEST_PART = 3  # Rows on each side of a cut within a cluster.


class Graph(NamedTuple):
    """A neighbour graph as CSR arrays, with its tree under average linkage."""

    starts: NDArray
    targets: NDArray
    weights: NDArray
    joins: NDArray  # For each edge, the lowest node of the tree that holds both its rows.
    parents: NDArray  # Of each node. Rows come first, and a parent follows its children.


class Conductances(NamedTuple):
    inner: NDArray  # The least between a branch of the tree and the cluster's other rows.
    outer: NDArray  # The greatest to any one other cluster.
    kept: NDArray  # The share of its volume that stays within it.
    neighbours: NDArray  # The other cluster to which it has the most weight.
    halves: NDArray  # For each row, its side of the cut that gives `inner`.


def make_graph(pairs: Pairs, found: Neighbours, counts: NDArray) -> tuple[Graph, NDArray]:
    """The graph, and its tree as a linkage matrix."""
    matrix, n = _connected(neighbour_graph(found, counts), pairs), len(counts)
    Z = linkage_matrix(merge_on_graph(matrix, counts)[0])
    parents = np.full(2 * n - 1, 2 * n - 2)
    parents[Z[:, :2].astype(np.intp)] = np.arange(n, 2 * n - 1)[:, None]
    starts, targets = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
    graph = Graph(starts, targets, matrix.data, np.empty_like(targets), parents)
    _find_joins(graph)
    return graph, Z


def _connected(matrix: sparse.csr_array, pairs: Pairs) -> sparse.csr_array:
    """With the shortest edges that join its components. They weigh next to nothing."""
    n_components, components = csgraph.connected_components(matrix, connection="strong")
    if n_components == 1:
        return matrix
    edges = minimum_spanning_tree(pairs, lambda _: None).by_cost()
    bridges = edges.take(components[edges.first] != components[edges.second])
    weights = QUANTUM * np.arange(len(bridges.costs), 0, -1)
    added = sparse.csr_array((weights, (bridges.first, bridges.second)), matrix.shape)
    return matrix + added + added.T


@kernel
def _find_joins(graph: Graph) -> None:
    for i in range(len(graph.starts) - 1):
        for edge in range(graph.starts[i], graph.starts[i + 1]):
            a, b = i, graph.targets[edge]
            while a != b:
                a, b = graph.parents[min(a, b)], max(a, b)
            graph.joins[edge] = a


def conductances(graph: Graph, labels: NDArray, members: NDArray, bounds: NDArray) -> Conductances:
    """Cluster c has the rows `members[bounds[c] : bounds[c + 1]]`."""
    n_clusters, sizes = len(bounds) - 1, np.diff(bounds)
    links, inner = np.zeros((n_clusters, n_clusters)), np.ones(n_clusters)
    nodes, halves = np.zeros((len(graph.parents), 3)), np.zeros(len(labels), bool)
    _measure(graph, labels, members, bounds, nodes, links, inner, halves)
    volumes = links.sum(axis=1)
    inside = links.diagonal().copy()
    np.fill_diagonal(links, 0)
    slack = _SLACK / np.minimum(sizes, len(labels) - sizes)
    # Over the geometric mean of its own volume and the lesser of the two.
    lesser = np.minimum(volumes[:, None], volumes)
    outer = (links / np.sqrt(lesser * volumes[:, None])).max(axis=1) + slack
    return Conductances(inner, outer, inside / volumes, links.argmax(axis=1), halves)


@kernel
def _measure(
    graph: Graph,
    labels: NDArray,
    members: NDArray,
    bounds: NDArray,
    nodes: NDArray,
    links: NDArray,
    inner: NDArray,
    halves: NDArray,
) -> None:
    """For the cluster's rows under each node, `nodes` gets their cut, volume and number."""
    for c in range(len(inner)):
        size, volume = bounds[c + 1] - bounds[c], 0.0
        for i in members[bounds[c] : bounds[c + 1]]:
            for edge in range(graph.starts[i], graph.starts[i + 1]):
                other, weight = labels[graph.targets[edge]], graph.weights[edge]
                links[c, other] += weight
                nodes[i, 1] += weight
                if other == c:  # The edge is cut up to the node that joins its rows.
                    nodes[i, 0] += weight
                    nodes[graph.joins[edge], 0] -= weight
            nodes[i, 2], volume = 1, volume + nodes[i, 1]
        slack, weakest = _SLACK * volume / size, -1
        for node in range(len(nodes)):
            if nodes[node, 2]:
                cut, part, count = nodes[node, 0], nodes[node, 1], nodes[node, 2]
                if count < size:
                    conductance = (cut + slack) / min(part, volume - part)
                    if conductance < inner[c] and min(count, size - count) >= _SMALLEST_PART:
                        inner[c], weakest = conductance, node
                    for column in range(3):
                        nodes[graph.parents[node], column] += nodes[node, column]
                nodes[node, 0] = nodes[node, 1] = nodes[node, 2] = 0
        for i in members[bounds[c] : bounds[c + 1]]:
            node = i
            while node < weakest:
                node = graph.parents[node]
            halves[i] = node == weakest
