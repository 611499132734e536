"""The tree of `linkage="graph"`: average linkage on a weighted graph of nearest neighbours."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import LocalRows
from skunsup._core.data.tables import float_type
from skunsup._core.hierarchy.edges import Advance, Edges, concatenate_edges
from skunsup._core.hierarchy.neighbour_graph import (
    merge_on_graph,
    n_neighbours,
    neighbour_graph,
)
from skunsup._core.hierarchy.spanning_tree import minimum_spanning_tree
from skunsup._core.metrics.pairs import Measured, Pairs
from skunsup._core.neighbors.equal_rows import group_equal, row_keys
from skunsup._core.neighbors.search import nearest_others_in
from skunsup._core.selection.sample import rank_rows


def merge_neighbours(pairs: Pairs, counts: NDArray, advance: Advance) -> Edges:
    """Equal rows merge first, and the graph's separate components last."""
    table = pairs.points.rows if isinstance(pairs, Measured) else pairs.D
    rows, everyone = LocalRows(table, float_type(table.dtype)), np.arange(pairs.n_rows)
    first_rows, groups = group_equal(row_keys(rows))
    later = np.flatnonzero(first_rows[groups] != everyone)
    copies = Edges(first_rows[groups[later]], later, np.zeros(len(later)))
    if len(first_rows) == 1:
        return copies
    # In an order of their own, so that the order of the table breaks no tie.
    distinct, totals = rank_rows(rows, not isinstance(pairs, Measured), counts, pairs.n_rows)
    found = nearest_others_in(pairs.take(distinct), n_neighbours(len(distinct)))
    merges, components = merge_on_graph(neighbour_graph(found, totals), totals)
    merges = concatenate_edges([copies, merges.renamed(distinct)])
    advance(len(merges.costs))

    # Components join by single linkage of their densest rows, above all other merges.
    densest_first = np.argsort(found.distances.sum(axis=1), kind="stable")
    cores = distinct[densest_first[np.unique(components[densest_first], return_index=True)[1]]]
    joins = minimum_spanning_tree(pairs.take(cores), advance).by_cost()
    heights = merges.costs.max() + 1 + joins.costs / (joins.costs.max(initial=0) or 1)
    return concatenate_edges([merges, joins._replace(costs=heights).renamed(cores)])
