"""t-SNE from end to end: distinct rows, their neighbours, affinities, a start, and the descent."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from skunsup._core.base.progress import Advance, progress_bar
from skunsup._core.data.memory import check_room
from skunsup._core.data.rows import LocalRows
from skunsup._core.metrics.pairwise import Metric, Points, prepare
from skunsup._core.metrics.precomputed import check_distance_matrix, check_new_distances
from skunsup._core.neighbors.brute_force import search_graph, search_matrix
from skunsup._core.neighbors.equal_rows import group_coincident, group_equal, row_keys
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.neighbors.search import approximate_nearest_others, nearest, nearest_others
from skunsup._kmeans.driver import rough_cells
from skunsup._tsne import placement
from skunsup._tsne.affinities import conditional_affinities, joint_affinities, neighbours_for
from skunsup._tsne.given_distances import (
    check_edges,
    check_graph,
    count_neighbours,
    edges_to_groups,
)
from skunsup._tsne.starts import diffusion_coordinates, pivot_coordinates, principal_start

EXACT_UP_TO = 20_000  # Rows.
_RECALL = 0.98
_SAMPLE_PER_CELL, _LLOYD_STEPS = 32, 5
_BYTES_PER_NEIGHBOUR = 26  # At the peak, when the affinities are made symmetric.


class Training(NamedTuple):
    """What is kept of the training rows. Those that are equal form a group."""

    distinct: NDArray  # The first row of each group.
    groups: NDArray  # The group of each row.
    keys: NDArray  # The rows' hashes, sorted.
    key_groups: NDArray  # The group of each key.
    table: Any  # The distinct rows, or None for precomputed distances.

    def to_state(self) -> dict[str, Any]:
        """As arrays and builtins."""
        X = self.table
        parts = ((X.data, X.indices, X.indptr), X.shape) if sparse.issparse(X) else X
        return self._replace(table=parts)._asdict()

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        X = state["table"]
        return cls(**state)._replace(table=sparse.csr_array(*X) if isinstance(X, tuple) else X)


def group_rows(rows: LocalRows, metric: Metric) -> Training:
    precomputed = metric.name == "precomputed"
    if precomputed:
        (check_graph if rows.is_sparse else check_distance_matrix)(rows.table)
    keys = row_keys(rows, precomputed)
    distinct, groups = group_coincident(rows, keys) if precomputed else group_equal(keys)
    table = None if precomputed else rows.table[distinct].astype(rows.dtype, copy=False)
    order = keys.argsort()
    return Training(distinct, groups, keys[order], groups[order], table)


def usable_perplexity(X: Any, training: Training, perplexity: float) -> float:
    available = len(training.distinct) - 1
    if training.table is None and sparse.issparse(X):
        graph = edges_to_groups(X, training.distinct, training.groups)
        available = min(available, np.median(count_neighbours(graph)))
    return float(min(perplexity, max(1, available / 3)))


def training_affinities(
    X: Any,
    training: Training,
    metric: Metric,
    perplexity: float,
    rng: np.random.RandomState,
    advance: Advance,
) -> sparse.csr_array:
    """The matrix P among the groups."""
    distinct, own = training.distinct, np.arange(len(training.distinct))
    k = min(neighbours_for(perplexity), len(own) - 1)
    job = f"t-SNE of {len(own):,} rows at perplexity={perplexity:g}"
    check_room(_BYTES_PER_NEIGHBOUR * len(own) * k, job, "Lower the perplexity, or map a sample.")
    if training.table is not None:
        found = _neighbours_of_rows(prepare(training.table, metric), k, rng, advance)
    elif sparse.issparse(X):
        found = search_graph(edges_to_groups(X, distinct, training.groups), k, own, advance)
    else:
        found = search_matrix(X, distinct, distinct, k, own, advance)
    indices, conditional = found.indices, conditional_affinities(found.distances, perplexity)
    del found  # Its distances would add a third to the peak memory.
    return joint_affinities(indices, conditional)


def _neighbours_of_rows(
    points: Points, k: int, rng: np.random.RandomState, advance: Advance
) -> Neighbours:
    def find_centres(X: NDArray) -> NDArray:
        n_cells = math.isqrt(len(X))
        sample = X[rng.permutation(len(X))[: _SAMPLE_PER_CELL * n_cells]]
        return rough_cells(sample, sample, n_cells, _LLOYD_STEPS)[0]

    if points.n_rows <= max(EXACT_UP_TO, 50 * k):
        return nearest_others(points, k, advance)
    return approximate_nearest_others(points, k, _RECALL, find_centres, rng, advance)


def layout_start(
    rows: LocalRows,
    training: Training,
    metric: Metric,
    P: sparse.csr_array,
    n_components: int,
    rng: np.random.RandomState,
) -> NDArray:
    """Principal scores, of the rows if there are any, and else of coordinates made for them."""
    if training.table is not None and not rows.value_range.has_missing:
        coordinates = prepare(training.table, metric).rows
    elif training.table is None and not rows.is_sparse:
        coordinates = pivot_coordinates(rows.table, training.distinct)
    else:
        coordinates = diffusion_coordinates(P)
    return principal_start(coordinates, n_components, rng)


def place_rows(
    rows: LocalRows,
    training: Training,
    metric: Metric,
    places: NDArray,
    order: NDArray,
    perplexity: float,
    verbose: int,
) -> NDArray:
    """Rows equal to training rows take their group's place, and the others find their own."""
    keys = row_keys(rows, training.table is None)
    positions = training.keys.searchsorted(keys).clip(max=len(training.keys) - 1)
    out = places[training.key_groups[positions]].astype(rows.dtype)
    new = np.flatnonzero(training.keys[positions] != keys)
    if len(new):
        perplexity = min(perplexity, placement.PERPLEXITY)
        k = min(neighbours_for(perplexity), len(places))
        with progress_bar(verbose, "t-SNE neighbours", len(new)) as advance:
            found = _query_neighbours(rows.table, new, training, metric, k, advance)
        with progress_bar(verbose, "t-SNE places", len(new)) as advance:
            out[new] = placement.place(places, order, found, perplexity, advance)
    return out


def _query_neighbours(
    X: Any, new: NDArray, training: Training, metric: Metric, k: int, advance: Advance
) -> Neighbours:
    nobody = np.full(len(new), -1)
    if training.table is not None:
        queries, reference = prepare(X[new], metric), prepare(training.table, metric)
        return nearest(queries, reference, k, advance)
    if not sparse.issparse(X):
        check_new_distances(X, training.distinct)
        return search_matrix(X, new, training.distinct, k, nobody, advance)
    check_edges(X, np.diff(X.indptr))
    return search_graph(edges_to_groups(X, new, training.groups), k, nobody, advance)
