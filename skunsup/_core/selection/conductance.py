"""How weakly each cluster is joined to the others, and how weakly to itself, in a neighbour graph.

The conductance of two sets of rows is the weight of the edges between them, over the lesser of
their volumes. A set's volume is the weight of all its rows' edges.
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
    inner: NDArray  # The least between a branch of the tree, within the cluster, and the rest.
    outer: NDArray  # The greatest between the cluster and any one other.
    volumes: NDArray
    leaks: NDArray  # The share of the volume that leaves the cluster.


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


def conductances(graph: Graph, labels: NDArray, n_clusters: int) -> Conductances:
    """For labels from 0, none of them unused. Noise has the label `n_clusters`."""
    sizes = np.bincount(labels, minlength=n_clusters + 1)
    degrees = np.add.reduceat(graph.weights, graph.starts[:-1])
    volumes = np.bincount(labels, degrees, n_clusters + 1)
    volumes[-1] = np.inf
    members, bounds = np.argsort(labels.astype(np.int16), kind="stable"), np.r_[0, sizes.cumsum()]
    result = Conductances(*np.zeros((2, n_clusters)), volumes, np.zeros(n_clusters))
    nodes, links = np.zeros((len(graph.parents), 3)), np.zeros(n_clusters + 1)
    _measure(graph, labels, members, bounds, nodes, links, result)
    return result._replace(volumes=volumes[:-1])


@kernel
def _measure(
    graph: Graph,
    labels: NDArray,
    members: NDArray,
    bounds: NDArray,
    nodes: NDArray,
    links: NDArray,
    out: Conductances,
) -> None:
    """For the cluster's rows under each node, `nodes` gets their cut, volume and number."""
    for c in range(len(out.inner)):
        size, volume = bounds[c + 1] - bounds[c], out.volumes[c]
        slack = _SLACK * volume / size
        for i in members[bounds[c] : bounds[c + 1]]:
            for edge in range(graph.starts[i], graph.starts[i + 1]):
                other, weight = labels[graph.targets[edge]], graph.weights[edge]
                links[other] += weight
                nodes[i, 1] += weight
                if other == c:  # The edge is cut until the node that joins its rows.
                    nodes[i, 0] += weight
                    nodes[graph.joins[edge], 0] -= weight
            nodes[i, 2] = 1
        out.leaks[c], out.inner[c] = 1 - links[c] / volume, 1.0
        for other in range(len(links)):
            if other != c:
                conductance = (links[other] + slack) / min(volume, out.volumes[other])
                out.outer[c] = max(out.outer[c], conductance if links[other] else slack / volume)
            links[other] = 0
        for node in range(len(nodes)):
            if nodes[node, 2]:
                cut, part, count = nodes[node, 0], nodes[node, 1], nodes[node, 2]
                if count < size:
                    lesser = max(min(part, volume - part), slack)
                    out.inner[c] = min(out.inner[c], (cut + slack) / lesser)
                    for column in range(3):
                        nodes[graph.parents[node], column] += nodes[node, column]
                nodes[node, 0] = nodes[node, 1] = nodes[node, 2] = 0
