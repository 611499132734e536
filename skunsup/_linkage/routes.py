"""Which algorithm builds the tree, and how it holds the clusters."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.base.progress import Advance, progress_bar
from skunsup._core.metrics.library import table_distances, takes_table
from skunsup._core.metrics.pairwise import Metric, Points, from_squared, prepare
from skunsup._core.metrics.precomputed import check_distance_matrix
from skunsup._linkage.boruvka import boruvka
from skunsup._linkage.centres import Centres, hold_centres
from skunsup._linkage.chain import follow_chain
from skunsup._linkage.closest_first import merge_closest
from skunsup._linkage.clusters import Clusters
from skunsup._linkage.connectivity import graph_edges
from skunsup._linkage.dendrogram import Merges, joined, linkage_matrix
from skunsup._linkage.filling import holds_squares, whole_matrix
from skunsup._linkage.graph import hold_graph
from skunsup._linkage.linkages import COMPLETE, GEOMETRIC, INVERTING, LINKAGES, SINGLE
from skunsup._linkage.matrix import hold_matrix
from skunsup._linkage.pairs import Given, Measured, Pairs
from skunsup._linkage.rounds import merge_in_rounds
from skunsup._linkage.row_cache import SMALL, chain_on_cached_rows
from skunsup._linkage.spanning_tree import kruskal, spanning_tree
from skunsup._linkage.sparse_centres import hold_sparse_centres

LAST_CENTRES = 256  # Go into a matrix.
_DENSE_ENOUGH = 4  # Entries of the centres for each stored entry of sparse rows.


def build_tree(
    X: Any, linkage: str, metric: Any, params: dict[str, Any], graph: Any, verbose: int
) -> NDArray:
    """The linkage matrix of a checked table, under a fitted metric."""
    code, pairs = LINKAGES.index(linkage), _pairs(X, Metric(metric, params))
    with progress_bar(verbose, "LinkageClustering", pairs.n_rows - 1) as advance:
        if graph is not None:
            merges = _along_graph(code, pairs, graph, advance)
        elif code == SINGLE and (points := _crowded_points(pairs)):
            tree = boruvka(points.rows, advance)
            merges = tree._replace(costs=from_squared(tree.costs, points.metric))
        elif code == SINGLE and pairs.n_rows > min(SMALL // 2, 3 * pairs.tile):
            merges = _heights(spanning_tree(pairs, advance), pairs.is_squared)
        elif (points := _centre_points(code, pairs)) and not _suits_matrix(code, pairs):
            merges = _by_centres(code, points, advance)
        else:
            merges = _by_matrix(code, pairs, advance)
    if graph is None and code not in INVERTING:  # These were found out of order.
        merges = merges.take(_ranking(merges.costs))
    return linkage_matrix(merges)


def _pairs(X: Any, metric: Metric) -> Pairs:
    if takes_table(metric):
        X = table_distances(X, metric)
    elif metric.name != "precomputed":
        return Measured(prepare(X, metric))
    check_distance_matrix(X)
    return Given(X)


def _crowded_points(pairs: Pairs) -> Points | None:
    """The rows, if they are so many for their columns that a k-d tree pays."""
    if not isinstance(pairs, Measured) or not (points := pairs.points).is_euclidean:
        return None
    n, d = points.rows.shape
    is_plain = not (sparse.issparse(points.rows) or points.blank.any())
    return points if is_plain and n > max(min(SMALL, pairs.tile), 2 ** (d + 4)) else None


def _along_graph(code: int, pairs: Pairs, graph: Any, advance: Advance) -> Merges:
    n, inner = pairs.n_rows, None
    edges = graph_edges(graph, pairs, measure=code not in GEOMETRIC)
    if code == SINGLE:
        advance(n - 1)
        return _heights(kruskal(edges, n)[0], pairs.is_squared)
    if code not in GEOMETRIC:
        edges = _heights(edges, pairs.is_squared)
    elif points := _centre_points(code, pairs):
        inner = _hold_points(code, points, in_tree=False)
    else:
        inner = whole_matrix(code, pairs)
    merges = merge_closest(hold_graph(code, edges, n, inner), n - 1, advance)
    return _heights(merges, code in GEOMETRIC)


def _centre_points(code: int, pairs: Pairs) -> Points | None:
    """The rows, if a cluster's centre and spread are enough to give its costs."""
    if not isinstance(pairs, Measured) or not pairs.points.is_euclidean or code <= COMPLETE:
        return None
    return pairs.points if code in GEOMETRIC or not pairs.is_squared else None


def _suits_matrix(code: int, pairs: Pairs) -> bool:
    """Whether the matrix is small, or about as large as the rows, which are then dear to measure.

    Centres would take a few copies of the rows.
    """
    n_stored = pairs.points.rows.size if isinstance(pairs, Measured) else 0
    n_copies = 4 if _centre_points(code, pairs) else 1
    return pairs.n_rows <= SMALL or pairs.n_rows**2 <= n_copies * n_stored


def _hold_points(code: int, points: Points, *, in_tree: bool = True) -> Clusters:
    X = points.rows
    if sparse.issparse(X):
        if X.shape[0] * X.shape[1] > _DENSE_ENOUGH * X.nnz:
            return hold_sparse_centres(code, points)
        X = X.toarray() - points.means[:, None]
    return hold_centres(code, X, points.blank, in_tree=in_tree)


def _by_centres(code: int, points: Points, advance: Advance) -> Merges:
    clusters = _hold_points(code, points)
    if isinstance(clusters, Centres):
        parts: list[Merges] = []
        n_left = max(LAST_CENTRES, min(SMALL, 8 * points.rows.shape[1]))
        while len(clusters.sizes) > n_left:
            done, clusters = _thin_centres(clusters, n_left, advance)
            parts += done
        matrix = hold_matrix(code, clusters.cost_matrix(), clusters.sizes)
        merges = joined([*parts, _finish(matrix, advance).renamed(clusters.names())])
    else:
        merges = _finish(clusters, advance)
    return merges._replace(costs=from_squared(np.maximum(merges.costs, 0), points.metric))


def _thin_centres(centres: Centres, n_left: int, advance: Advance) -> tuple[list[Merges], Centres]:
    """Merge at least a third of the clusters, or down to `n_left`."""
    n = len(centres.sizes)
    if centres.linkage in INVERTING:
        parts: list[Merges] = []
        merges = merge_closest(centres, (n + 2) // 3, advance, centres.search(np.arange(n)))
    else:
        parts, centres = merge_in_rounds(centres, n_left, advance)
        if (n := len(centres.sizes)) <= n_left:
            return parts, centres
        merges = follow_chain(centres, (n + 2) // 3, advance)
    return [*parts, merges.renamed(centres.names())], centres.survivors()


def _by_matrix(code: int, pairs: Pairs, advance: Advance) -> Merges:
    if code in INVERTING or _suits_matrix(code, pairs):
        merges = _finish(whole_matrix(code, pairs), advance)
    else:
        merges = chain_on_cached_rows(code, pairs, advance)
    return _heights(merges, holds_squares(code, pairs))


def _finish(clusters: Clusters, advance: Advance) -> Merges:
    algorithm = merge_closest if clusters.linkage in INVERTING else follow_chain
    return algorithm(clusters, len(clusters.sizes) - 1, advance)


def _ranking(heights: NDArray) -> NDArray:
    """Stable, so that a merge never precedes its parts. NumPy's other sort is much faster."""
    ranking = np.argsort(heights)
    is_tied = np.diff(heights[ranking]) == 0
    if not is_tied.any():
        return ranking
    levels = np.r_[0, np.cumsum(~is_tied)]
    return np.sort(levels * len(heights) + ranking) % len(heights)


def _heights(merges: Merges, is_squared: bool) -> Merges:
    return merges._replace(costs=np.sqrt(np.maximum(merges.costs, 0))) if is_squared else merges
