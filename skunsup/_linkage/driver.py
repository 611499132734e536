"""Which algorithm builds the tree, and how it holds the clusters.

=========================== ================================ ==================================
Case                        Clusters are held as             Algorithm
=========================== ================================ ==================================
The graph linkage           lists of edges                   nearest-neighbour chain
A connectivity graph        its edges, and centres or costs  closest pair first
Density linkage             -                                minimum spanning tree
Few long rows, with centres centres, and a matrix of bounds  nearest-neighbour chain (*)
Few rows                    the whole matrix                 nearest-neighbour chain (*)
Centres give the costs      centres                          rounds of reciprocal pairs (*)
Single linkage              -                                minimum spanning tree
Few distinct rows           their whole matrix               nearest-neighbour chain
Any other                   neighbours, then matrix rows     rounds of reciprocal pairs
=========================== ================================ ==================================

(*) Centroid and median linkage are not reducible, and always merge the closest pair first.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.base.progress import progress_bar
from skunsup._core.hierarchy.dendrogram import linkage_matrix
from skunsup._core.hierarchy.edges import Advance, Edges, concatenate_edges, empty_edges
from skunsup._core.hierarchy.kruskal import kruskal
from skunsup._core.hierarchy.repeated_rows import Copies, many_copies, merge_copies, no_copies
from skunsup._core.hierarchy.spanning_tree import minimum_spanning_tree, reachability_tree
from skunsup._core.metrics.pairs import Measured, Pairs, pairs_of
from skunsup._core.metrics.pairwise import Metric, Points, from_squared
from skunsup._core.neighbors.core_distances import core_distances
from skunsup._core.neighbors.kd_search import splits_that_prune
from skunsup._core.neighbors.search import nearest_in
from skunsup._linkage.bounded_matrix import hold_bounds
from skunsup._linkage.centres import Centres, hold_centres
from skunsup._linkage.chain import follow_chain
from skunsup._linkage.closest_first import merge_closest
from skunsup._linkage.clusters import Clusters
from skunsup._linkage.connectivity import graph_edges
from skunsup._linkage.filling import MIRRORED_COST, holds_squares, whole_matrix
from skunsup._linkage.first_merges import repays_lists
from skunsup._linkage.graph import hold_graph
from skunsup._linkage.graph_tree import merge_neighbours
from skunsup._linkage.kd_centres import KDCentres, hold_in_kd_tree
from skunsup._linkage.linkages import (
    COMPLETE,
    DENSITY,
    GEOMETRIC,
    GRAPH,
    INVERTING,
    LINKAGES,
    SINGLE,
    WEIGHTED,
)
from skunsup._linkage.listed_centres import ListedCentres
from skunsup._linkage.rounds import merge_in_rounds
from skunsup._linkage.row_cache import SMALL, has_many_ties, merge_on_cached_rows
from skunsup._linkage.scanned_centres import ScannedCentres, hold_for_scans
from skunsup._linkage.sparse_centres import hold_sparse_centres

LAST_CENTRES = 256  # Go into a matrix.
_TREE_COLUMNS, _LONG_ROW = 12, 384
_N_COPIES = 2  # Of the rows, which centres take.
_DENSE_ENOUGH = 4  # Entries of the centres for each stored entry of sparse rows.


def build_tree(
    X: Any,
    linkage: str,
    metric: Any,
    params: dict[str, Any],
    graph: sparse.csr_array | None,
    verbose: int,
    counts: NDArray | None = None,
    min_samples: int = 1,
) -> NDArray:
    """The linkage matrix of a checked table, under a fitted metric.

    Each row stands for `counts` copies. The density linkage is single linkage with `min_samples`.
    """
    pairs = pairs_of(X, Metric(metric, params))
    counts = np.ones(pairs.n_rows) if counts is None else counts
    with progress_bar(verbose, "LinkageClustering", int(np.count_nonzero(counts)) - 1) as advance:
        if counts.all():
            merges = _merges(linkage, pairs, graph, counts, min_samples, advance)
            return linkage_matrix(merges, settle_ties=min_samples > 1)
        # A row that counts for nothing hangs from the nearest that does count.
        present, absent = np.flatnonzero(counts), np.flatnonzero(counts == 0)
        hanging = Edges(nearest_in(pairs, absent, present), absent, np.zeros(len(absent)))
        graph = None if graph is None else graph[present][:, present]
        merges = _merges(linkage, pairs.take(present), graph, counts[present], min_samples, advance)
        merges = concatenate_edges([hanging, merges.renamed(present)])
        return linkage_matrix(merges, settle_ties=min_samples > 1)


def _merges(
    linkage: str,
    pairs: Pairs,
    graph: sparse.csr_array | None,
    counts: NDArray,
    min_samples: int,
    advance: Advance,
) -> Edges:
    """In their final order."""
    if pairs.n_rows == 1:
        return empty_edges(0)
    if linkage == GRAPH:
        return merge_neighbours(pairs, counts, advance)
    code = SINGLE if linkage == DENSITY else LINKAGES.index(linkage)
    if graph is not None:
        return _along_graph(code, pairs, graph, counts, min_samples, advance)
    if min_samples > 1:
        merges, _ = reachability_tree(pairs, min_samples, counts, advance)
    elif found := _on_bounds(code, pairs, counts, advance):
        merges = found
    elif _suits_matrix(code, pairs):
        merges = _on_matrix(code, pairs, counts, advance)
    elif points := _centre_points(code, pairs):
        merges = _on_centres(code, points, counts, advance)
    elif isinstance(pairs, Measured) and (copies := many_copies(pairs.points, counts)):
        merges = _on_distinct_rows(code, pairs.points, copies, advance)
    elif code == SINGLE:
        merges = minimum_spanning_tree(pairs, advance)
    else:
        merges = merge_on_cached_rows(code, pairs, counts, advance)
        merges = merges.rooted(holds_squares(code, pairs))
    if code == WEIGHTED:
        from scipy.cluster.hierarchy import maxdists

        # Rounding must not sort a merge before its parts: later heights depend on their nesting.
        merges = merges._replace(costs=maxdists(linkage_matrix(merges)))
    return merges if code in INVERTING else merges.by_cost()


def _centre_points(code: int, pairs: Pairs) -> Points | None:
    """The rows, if a cluster's centre and variance are enough to give its costs."""
    if not isinstance(pairs, Measured) or not pairs.points.is_euclidean or code <= COMPLETE:
        return None
    return pairs.points if code in GEOMETRIC or not pairs.is_squared else None


def _suits_matrix(code: int, pairs: Pairs) -> bool:
    """Whether the whole matrix is small, or no larger than what another route would hold."""
    n, points = pairs.n_rows, _centre_points(code, pairs)
    if code == SINGLE:
        return n <= min(SMALL // 4, 3 * pairs.tile)
    n_stored = pairs.points.rows.size if isinstance(pairs, Measured) else 0
    if points:
        is_small = n <= SMALL // 2 or (n <= SMALL and not _are_short_and_unrounded(points))
        return is_small or n**2 <= _N_COPIES * n_stored
    if n <= SMALL or n**2 <= n_stored or code in INVERTING:
        return True
    # Cached rows would measure a third more pairs, and take twice as long to merge.
    if n <= 2 * SMALL:
        return not repays_lists(pairs) or has_many_ties(pairs)
    return pairs.cost > 2 * MIRRORED_COST and n**2 <= 4 * n_stored


def _are_short_and_unrounded(points: Points) -> bool:
    """Then a k-d tree prunes, and there are no ties for the matrix to break as SciPy does."""
    if sparse.issparse(points.rows) or points.rows.shape[1] > _TREE_COLUMNS:
        return False
    ordered = np.sort(points.rows, axis=0)
    return bool((ordered[1:] == ordered[:-1]).mean() < 0.01)


def _on_bounds(code: int, pairs: Pairs, sizes: NDArray, advance: Advance) -> Edges | None:
    """For rows so few that a matrix fits, and so long that its products would take most time."""
    points, n = _centre_points(code, pairs), pairs.n_rows
    if not points or sparse.issparse(points.rows) or points.rows.shape[1] < _LONG_ROW:
        return None
    if not SMALL // 4 < n <= 2 * SMALL:
        return None
    if not (held := hold_bounds(_hold_points(code, points, no_copies(sizes)))):
        return None
    merges = _merge_all(held, advance)
    return merges._replace(costs=from_squared(merges.costs, points.metric))


def _on_matrix(code: int, pairs: Pairs, sizes: NDArray, advance: Advance) -> Edges:
    matrix = whole_matrix(code, pairs, sizes)
    return _merge_all(matrix, advance).rooted(holds_squares(code, pairs))


def _on_distinct_rows(code: int, points: Points, copies: Copies, advance: Advance) -> Edges:
    advance(len(copies.merges.costs))
    pairs = Measured(points.take(copies.distinct))
    if code == SINGLE:
        merges = minimum_spanning_tree(pairs, advance)
    else:
        merges = _on_matrix(code, pairs, copies.counts, advance)
    return concatenate_edges([copies.merges, merges.renamed(copies.distinct)])


def _merge_all(clusters: Clusters, advance: Advance) -> Edges:
    algorithm = merge_closest if clusters.linkage in INVERTING else follow_chain
    return algorithm(clusters, len(clusters.sizes) - 1, advance)


def _on_centres(code: int, points: Points, counts: NDArray, advance: Advance) -> Edges:
    copies = merge_copies(points, counts)
    advance(len(copies.merges.costs))
    clusters = _hold_points(code, points, copies)
    if isinstance(clusters, Centres):
        first, clusters = _merge_most_centres(clusters, advance)
        last = _merge_all(clusters.as_matrix(), advance).renamed(clusters.names())
        merges = concatenate_edges([copies.merges, first, last])
    else:
        rest = _merge_all(clusters, advance).renamed(copies.distinct)
        merges = concatenate_edges([copies.merges, rest])
    return merges._replace(costs=from_squared(np.maximum(merges.costs, 0), points.metric))


def _hold_points(code: int, points: Points, copies: Copies) -> Clusters:
    X = points.rows
    if sparse.issparse(X):
        if X.shape[0] * X.shape[1] > _DENSE_ENOUGH * X.nnz:
            return hold_sparse_centres(code, points.take(copies.distinct), copies.counts)
        X = X.toarray() - points.means[:, None]
    return hold_centres(code, X, points.blank, copies.distinct, copies.counts)


def _merge_most_centres(centres: Centres, advance: Advance) -> tuple[Edges, Centres]:
    """Until so few are left that a matrix is faster. Return those too."""
    if found := splits_that_prune(centres.points):
        in_tree = hold_in_kd_tree(centres.take(found[0]), found[1])
        merge_most = _merge_closest_centres if centres.linkage in INVERTING else _merge_in_tree
        return merge_most(in_tree, advance)
    if centres.linkage in INVERTING:
        return _merge_closest_centres(hold_for_scans(centres), advance)
    n_merges = max(len(centres.sizes) - LAST_CENTRES, 0)
    merges, _ = merge_in_rounds(ListedCentres(centres), n_merges, advance)
    return merges, centres.take(np.flatnonzero(centres.sizes))


def _merge_closest_centres(
    clusters: KDCentres | ScannedCentres, advance: Advance
) -> tuple[Edges, Centres]:
    """A third at a time, since emptied slots and widened boxes slow the searches."""
    parts = []
    while (n := len(clusters.sizes)) > LAST_CENTRES:
        merges = merge_closest(clusters, (n + 2) // 3, advance, clusters.search(np.arange(n)))
        parts.append(merges.renamed(clusters.names()))
        clusters = clusters.compacted()
    return concatenate_edges(parts), clusters.centres


def _merge_in_tree(clusters: KDCentres, advance: Advance) -> tuple[Edges, Centres]:
    """Where rounds merge too few pairs, the chain merges the next third."""
    parts = []
    while (n := len(clusters.sizes)) > LAST_CENTRES:
        merges, clusters = merge_in_rounds(clusters, n - LAST_CENTRES, advance)
        parts.append(merges)
        if (n := len(clusters.sizes)) > LAST_CENTRES:
            parts.append(follow_chain(clusters, (n + 2) // 3, advance).renamed(clusters.names()))
            clusters = clusters.compacted()
    return concatenate_edges(parts), clusters.centres


def _along_graph(
    code: int,
    pairs: Pairs,
    graph: sparse.csr_array,
    counts: NDArray,
    min_samples: int,
    advance: Advance,
) -> Edges:
    n, inner = pairs.n_rows, None
    edges = graph_edges(graph, pairs, measure=code not in GEOMETRIC)
    if code == SINGLE:
        advance(n - 1)
        first, second, costs = edges.rooted(pairs.is_squared)
        cores = core_distances(pairs, min_samples, counts)
        costs = np.maximum(costs, np.maximum(cores[first], cores[second]))
        return kruskal(Edges(first, second, costs), n).edges
    if code not in GEOMETRIC:
        edges = edges.rooted(pairs.is_squared)
    elif points := _centre_points(code, pairs):
        inner = _hold_points(code, points, no_copies(counts))
    else:
        inner = whole_matrix(code, pairs, counts)
    merges = merge_closest(hold_graph(code, edges, counts, inner), n - 1, advance)
    return merges.rooted(code in GEOMETRIC)
