"""The minimum spanning tree of a table: single linkage, and with core distances, HDBSCAN's tree."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.boruvka import boruvka
from skunsup._core.hierarchy.edges import Advance, Edges, empty_edges
from skunsup._core.hierarchy.filtering import filter_kruskal
from skunsup._core.metrics.pairs import Measured, Pairs
from skunsup._core.metrics.pairwise import from_squared


def minimum_spanning_tree(
    pairs: Pairs, advance: Advance, core_distances: NDArray | None = None
) -> Edges:
    """In no particular order, with memory that is linear in the rows.

    With `core_distances`, an edge costs the mutual reachability `max(d(a, b), core_a, core_b)`.
    """
    if pairs.n_rows == 1:
        return empty_edges(0)
    cores = core_distances
    if cores is not None and pairs.is_squared:
        cores = cores**2
    if isinstance(pairs, Measured) and pairs.has_coordinates:
        metric = pairs.points.metric
        if cores is not None and not pairs.is_squared:
            cores = cores / from_squared(np.ones(1), metric)
        tree = boruvka(pairs.points.rows, cores, advance)
        return tree._replace(costs=from_squared(tree.costs, metric))
    return filter_kruskal(pairs, cores, advance).rooted(pairs.is_squared)
