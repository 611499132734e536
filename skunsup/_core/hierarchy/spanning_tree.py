"""The minimum spanning tree of a table: single linkage, and with core distances, HDBSCAN's tree.

Edges come in no particular order, and memory is linear in the rows.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.boruvka import boruvka, edge_search
from skunsup._core.hierarchy.edges import Advance, Edges, concatenate_edges, empty_edges
from skunsup._core.hierarchy.filtering import filter_kruskal
from skunsup._core.hierarchy.prim import prim
from skunsup._core.hierarchy.repeated_rows import merge_copies, no_copies
from skunsup._core.metrics.pairs import Given, Measured, Pairs
from skunsup._core.metrics.pairwise import Metric, is_tuned, prepare
from skunsup._core.metrics.stand_ins import coordinates, has_coordinates, restore_distances
from skunsup._core.neighbors.core_distances import core_distances

FEW_ROWS = 512  # An index would save them a millisecond, and takes seconds to compile.


def minimum_spanning_tree(pairs: Pairs, advance: Advance) -> Edges:
    return _spanning_tree(pairs, 1, np.ones(pairs.n_rows), advance)[0]


def reachability_tree(
    pairs: Pairs, min_samples: int, counts: NDArray, advance: Advance
) -> tuple[Edges, NDArray]:
    """The tree under the costs `max(d(a, b), core_a, core_b)`, and the core distances."""
    copies = no_copies(counts)
    if isinstance(pairs, Measured) and (is_tuned(pairs.points) or has_coordinates(pairs.points)):
        copies = merge_copies(pairs.points, counts)
    if not len(copies.merges.costs):
        return _spanning_tree(pairs, min_samples, counts, advance)
    (first, later, _), distinct, cores = copies.merges, copies.distinct, np.empty(pairs.n_rows)
    advance(len(later))
    tree, cores[distinct] = _spanning_tree(
        pairs.take(distinct), min_samples, copies.counts, advance
    )
    cores[later] = cores[first]
    return concatenate_edges([Edges(first, later, cores[first]), tree.renamed(distinct)]), cores


def _spanning_tree(
    pairs: Pairs, min_samples: int, counts: NDArray, advance: Advance
) -> tuple[Edges, NDArray]:
    if pairs.n_rows == 1:
        return empty_edges(0), np.zeros(1)
    if isinstance(pairs, Measured) and pairs.n_rows > FEW_ROWS:
        sums = _as_sums(pairs)
        if sums and (search := edge_search(sums, min_samples, counts)):
            tree = boruvka(search, advance)
            for costs in (tree.costs, search.core_costs) if sums is not pairs else ():
                restore_distances(costs, pairs.points)
            return tree, search.core_costs
    elif isinstance(pairs, Measured) and is_tuned(pairs.points):
        whole = Given(pairs.block(pairs.points, pairs.points))
        tree, cores = _spanning_tree(whole, min_samples, counts, advance)
        return tree.rooted(pairs.is_squared), np.sqrt(cores) if pairs.is_squared else cores
    cores = core_distances(pairs, min_samples, counts)
    if isinstance(pairs, Given):
        return prim(pairs.D, cores, advance), cores
    core_costs = None if min_samples == 1 else cores**2 if pairs.is_squared else cores
    return filter_kruskal(pairs, core_costs, advance).rooted(pairs.is_squared), cores


def _as_sums(pairs: Measured) -> Measured | None:
    """Dense rows whose "sqeuclidean" or "cityblock" distances rise and fall with these."""
    points, blank = pairs.points, np.flatnonzero(pairs.points.blank)
    if not has_coordinates(points) or len(blank) > points.rows.shape[1]:
        return pairs if pairs.is_dense_sum else None
    if len(blank):  # Each gets a direction of its own, at right angles to all the others.
        X = np.column_stack([points.rows, np.arange(points.n_rows)[:, None] == blank])
    else:
        X = coordinates(points, points)[0]
    return Measured(prepare(X, Metric("sqeuclidean", {})))
