"""Precomputed distances as a sparse graph of neighbours."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.metrics.precomputed import check_distances


def check_graph(graph: sparse.csr_array) -> None:
    if graph.shape[0] != graph.shape[1]:
        raise ValueError(
            f"X should be a square distance matrix, but has shape {graph.shape}. With "
            "metric='precomputed', pass the graph of the rows' neighbours among themselves."
        )
    check_edges(graph, count_neighbours(graph))


def check_edges(graph: sparse.csr_array, counts: NDArray) -> None:
    check_distances(graph.data)
    if not counts.all():
        raise ValueError(
            f"Row {counts.argmin()} of the precomputed graph has no neighbours. Give each row "
            "its nearest ones, for instance with sklearn.neighbors.KNeighborsTransformer."
        )


def count_neighbours(graph: sparse.csr_array) -> NDArray:
    """The stored entries of each row, off the diagonal."""
    counts = np.diff(graph.indptr)
    on_diagonal = graph.indices == np.repeat(np.arange(len(counts), dtype=np.int32), counts)
    return counts - np.bincount(graph.indices[on_diagonal], minlength=len(counts))


def edges_to_groups(graph: sparse.csr_array, rows: NDArray, groups: NDArray) -> sparse.csr_array:
    """These rows, with a column for each group. Edges to equal rows count once."""
    graph, n_groups = graph[rows], groups.max() + 1
    if n_groups == len(groups):
        return graph
    starts = np.arange(len(rows) + 1) * n_groups
    edges = starts[:-1].repeat(np.diff(graph.indptr)) + groups[graph.indices]
    edges, first = np.unique(edges, return_index=True)
    parts = graph.data[first], edges % n_groups, edges.searchsorted(starts)
    return sparse.csr_array(parts, shape=(len(rows), n_groups))
