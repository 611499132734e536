"""The nearest groups of training rows: from the rows, from a distance matrix, or from a graph."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.base.progress import Advance
from skunsup._core.data.blocks import Table
from skunsup._core.metrics.pairwise import Metric, prepare
from skunsup._core.metrics.precomputed import check_new_distances
from skunsup._core.neighbors.brute_force import search_graph, search_matrix
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.neighbors.search import approximate_nearest_others, nearest, nearest_others
from skunsup._kmeans.driver import rough_cells
from skunsup._tsne.graphs import check_edges, count_neighbours, edges_to_groups
from skunsup._tsne.training import Training

EXACT_UP_TO = 20_000  # Rows.

_RECALL = 0.98
_SAMPLE_PER_CELL, _LLOYD_STEPS = 32, 5


def n_available(X: Table, training: Training) -> float:
    """How many neighbours a typical group can have."""
    n_others = len(training.distinct) - 1
    if training.table is not None or not sparse.issparse(X):
        return n_others
    graph = edges_to_groups(X, training.distinct, training.groups)
    return min(n_others, float(np.median(count_neighbours(graph))))


def training_neighbours(
    X: Table,
    training: Training,
    metric: Metric,
    k: int,
    rng: np.random.RandomState,
    advance: Advance,
) -> Neighbours:
    def find_centres(rows: NDArray) -> NDArray:
        n_cells = math.isqrt(len(rows))
        sample = rows[rng.permutation(len(rows))[: _SAMPLE_PER_CELL * n_cells]]
        return rough_cells(sample, n_cells, _LLOYD_STEPS)

    distinct, itself = training.distinct, np.arange(len(training.distinct))
    if training.table is None and sparse.issparse(X):
        return search_graph(edges_to_groups(X, distinct, training.groups), k, itself, advance)
    if training.table is None:
        return search_matrix(X, distinct, distinct, k, itself, advance)
    points = prepare(training.table, metric)
    if points.n_rows <= max(EXACT_UP_TO, 50 * k):
        return nearest_others(points, k, advance)
    return approximate_nearest_others(points, k, _RECALL, find_centres, rng, advance)


def query_neighbours(
    X: Table, new: NDArray, training: Training, metric: Metric, k: int, advance: Advance
) -> Neighbours:
    """Of the rows `X[new]`. They are exact."""
    skip_none = np.full(len(new), -1)
    if training.table is not None:
        queries = prepare(X if len(new) == X.shape[0] else X[new], metric)
        return nearest(queries, prepare(training.table, metric), k, advance)
    if not sparse.issparse(X):
        check_new_distances(X, training.distinct)
        return search_matrix(X, new, training.distinct, k, skip_none, advance)
    check_edges(X, np.diff(X.indptr))
    return search_graph(edges_to_groups(X, new, training.groups), k, skip_none, advance)
