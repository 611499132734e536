"""How weakly each cluster is joined to the others, and how weakly to itself, in a neighbour graph.

A conductance is the weight of the edges between two sets of rows, over the volume of one of them.
A set's volume is the weight of all its rows' edges.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.dendrogram import linkage_matrix
from skunsup._core.hierarchy.edges import Edges, concatenate_edges
from skunsup._core.hierarchy.neighbour_graph import merge_on_graph, neighbour_graph
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.simd.jit import kernel

_SLACK = 0.2  # Of a row's mean volume, added to each cut, so that small sets need clearer gaps.


class Graph(NamedTuple):
    """A neighbour graph as CSR arrays, with its tree under average linkage."""

    starts: NDArray
    targets: NDArray
    weights: NDArray
    joins: NDArray  # For each edge, the lowest node of the tree that holds both its rows.
    parents: NDArray  # Of each node. Rows come first, and a parent follows its children.


class Conductances(NamedTuple):
    inner: NDArray  # The least between a branch of the tree and the cluster's other rows.
    mutual: NDArray  # The greatest to any one other cluster, over the lesser of the two volumes.
    outer: NDArray  # The same, over the geometric mean of that volume and its own.
    kept: NDArray  # The share of its volume that stays within it.
    links: NDArray  # The weight between each two clusters.


def make_graph(found: Neighbours, counts: NDArray) -> tuple[Graph, NDArray]:
    """The graph, and its tree as a linkage matrix."""
    matrix, n = neighbour_graph(found, counts), len(counts)
    merges, components = merge_on_graph(matrix, counts)
    roots = np.unique(components)
    roots = roots[np.argsort(np.bincount(components, matrix.sum(axis=1))[roots], kind="stable")]
    last = Edges(roots[:-1], roots[1:], np.full(len(roots) - 1, np.inf))
    Z = linkage_matrix(concatenate_edges([merges, last]))
    parents = np.full(2 * n - 1, 2 * n - 2)
    parents[Z[:, :2].astype(np.intp)] = np.arange(n, 2 * n - 1)[:, None]
    starts, targets = matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64)
    graph = Graph(starts, targets, matrix.data, np.empty_like(targets), parents)
    _find_joins(graph)
    return graph, Z


@kernel
def _find_joins(graph: Graph) -> None:
    for i in range(len(graph.starts) - 1):
        for edge in range(graph.starts[i], graph.starts[i + 1]):
            a, b = i, graph.targets[edge]
            while a != b:
                a, b = graph.parents[min(a, b)], max(a, b)
            graph.joins[edge] = a


def conductances(graph: Graph, labels: NDArray, members: NDArray, bounds: NDArray) -> Conductances:
    """Cluster c has the rows `members[bounds[c] : bounds[c + 1]]`. The last label is noise."""
    n_clusters, sizes = len(bounds) - 2, np.diff(bounds)[:-1]
    links, inner = np.zeros((n_clusters, n_clusters + 1)), np.ones(n_clusters)
    _measure(graph, labels, members, bounds, np.zeros((len(graph.parents), 3)), links, inner)
    volumes = links.sum(axis=1)
    inside = links.diagonal().copy()
    np.fill_diagonal(links, 0)
    slack = _SLACK / np.minimum(sizes, len(labels) - sizes)
    lesser = np.minimum(volumes[:, None], np.append(volumes, np.inf))
    outer = (links / np.sqrt(lesser * volumes[:, None])).max(axis=1) + slack
    mutual = (links / lesser).max(axis=1) + slack
    return Conductances(inner, mutual, outer, inside / volumes, links)


@kernel
def _measure(
    graph: Graph,
    labels: NDArray,
    members: NDArray,
    bounds: NDArray,
    nodes: NDArray,
    links: NDArray,
    inner: NDArray,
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
        slack = _SLACK * volume / size
        for node in range(len(nodes)):
            if nodes[node, 2]:
                cut, part, count = nodes[node, 0], nodes[node, 1], nodes[node, 2]
                if count < size:
                    inner[c] = min(inner[c], (cut + slack) / min(part, volume - part))
                    for column in range(3):
                        nodes[graph.parents[node], column] += nodes[node, column]
                nodes[node, 0] = nodes[node, 1] = nodes[node, 2] = 0
