"""From a user's connectivity matrix to the edges of a connected graph."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.data.memory import check_room
from skunsup._core.data.tables import to_table
from skunsup._core.hierarchy.edges import Edges, concatenate_edges
from skunsup._core.metrics.pairs import Pairs
from skunsup._core.parallel.threads import parallel_ranges

_EDGE_BYTES = 150  # At the peak, while the graph is built.


def checked_graph(connectivity: Any, n: int) -> sparse.csr_array:
    """Each pair that has a non-zero entry in either direction, once, as CSR."""
    try:
        graph = sparse.csr_array(to_table(connectivity))
    except (TypeError, ValueError) as error:
        raise ValueError(f"connectivity is not a matrix of numbers. {error}") from error
    if graph.shape != (n, n):
        raise ValueError(
            f"Wrong shape for connectivity matrix: {graph.shape}, while X has {n} rows. "
            "Where the rows vary, as in cross-validation, pass a function that builds it from X."
        )
    if not np.isfinite(graph.data).all():
        raise ValueError("connectivity contains NaN or infinity. Mark each edge with 1.")
    graph = graph != 0
    return sparse.triu(graph + graph.T, 1, "csr")


def connected_components(graph: sparse.csr_array) -> tuple[int, NDArray]:
    from scipy.sparse import csgraph

    return csgraph.connected_components(graph, directed=False)


def graph_edges(graph: sparse.csr_array, pairs: Pairs, *, measure: bool) -> Edges:
    """The graph's edges, and one between the closest rows of every two components."""
    first = np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
    edges = Edges(first, graph.indices.astype(np.int64), np.zeros(len(first)))

    def measure_rows(start: int, stop: int) -> None:
        part = slice(graph.indptr[start], graph.indptr[stop])
        targets, columns = np.unique(edges.second[part], return_inverse=True)
        if len(targets):
            block = pairs.block(pairs.sources(np.arange(start, stop)), pairs.targets(targets))
            edges.costs[part] = block[first[part] - start, columns]

    if measure:
        parallel_ranges(measure_rows, pairs.n_rows, max(1, pairs.tile // 6))
    return concatenate_edges([edges, *_bridges(*connected_components(graph), pairs)])


def _bridges(n_components: int, labels: NDArray, pairs: Pairs) -> list[Edges]:
    if n_components == 1:
        return []
    job = f"Joining the {n_components:,} components of the connectivity graph"
    check_room(_EDGE_BYTES * n_components**2 / 2, job, "Give the graph more edges.")
    # The largest component goes first: each is measured only against those before it.
    sizes = np.bincount(labels)
    order = np.lexsort((labels, -sizes[labels]))
    starts = np.append(np.flatnonzero(np.diff(labels[order], prepend=-1)), len(order))
    width = 8 * pairs.tile
    earlier = [pairs.sources(order[start : start + width]) for start in range(0, starts[-2], width)]

    def bridge(k: int, _: int) -> Edges:
        start, stop = starts[k + 1 : k + 3]
        costs, sources = np.full(start, np.inf), np.empty(start, np.int64)
        for rows in np.array_split(order[start:stop], 1 + (stop - start) // pairs.tile):
            targets = pairs.targets(rows)
            for column, others in zip(range(0, start, width), earlier, strict=False):
                block = pairs.block(others, targets)[: start - column]
                part, closest = slice(column, column + len(block)), block.argmin(axis=1)
                lowest = block[np.arange(len(block)), closest]
                sources[part] = np.where(lowest < costs[part], rows[closest], sources[part])
                costs[part] = np.minimum(lowest, costs[part])
        least = np.repeat(np.minimum.reduceat(costs, starts[: k + 1]), np.diff(starts[: k + 2]))
        hits = np.flatnonzero(costs == least)
        best = hits[np.searchsorted(hits, starts[: k + 1])]
        return Edges(order[best], sources[best], costs[best])

    return parallel_ranges(bridge, n_components - 1, 1)
