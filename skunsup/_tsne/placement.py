"""Places for new rows in a map that stays fixed (after Poličar, Stražar and Zupan, 2021)."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._tsne.affinities import conditional_affinities
from skunsup._tsne.attraction import (
    Edges,
    attraction,
    coordinate_pairs,
    divergence_part,
    padded_places,
    place_of,
)
from skunsup._tsne.repulsion import make_queues, repulsion
from skunsup._tsne.tree import LEAF, Tree, build_tree

PERPLEXITY = 5.0

_EXAGGERATION = 1.5
_N_STEPS = 25
_ROUNDING = 1e-3  # As a share of the distance to the second nearest row.
_ROWS_PER_REPORT = 2**16


def place(
    embedding: NDArray,
    order: NDArray,
    neighbours: Neighbours,
    perplexity: float,
    advance: Advance = silent,
) -> NDArray:
    """Each row alone lowers the divergence between its affinities and its view of the map.

    `order` is the map's `kd_order`.
    """
    (n_rows, k), n_components = neighbours.indices.shape, embedding.shape[1]
    places, settled = padded_places(embedding), np.empty((n_rows, 3), np.float32)
    tree, pairs = build_tree(places, order, n_components), coordinate_pairs(places)
    for start in range(0, n_rows, _ROWS_PER_REPORT):
        indices, distances = (values[start : start + _ROWS_PER_REPORT] for values in neighbours)
        affinities = conditional_affinities(distances, perplexity).ravel()
        padded = np.concatenate([indices.ravel(), np.zeros(LEAF, np.int32)], dtype=np.int32)
        edges = Edges(np.arange(0, indices.size + 1, k), padded, affinities, pairs)
        tasks = plan(len(indices), 500 * SCALAR * _N_STEPS)
        _settle(tasks, edges, tree, make_queues(tree, n_threads_for(tasks)), settled[start:])
        advance(len(indices))
    # A row that is a training row but for rounding, as in an earlier step, takes its place.
    settled = settled[:, :n_components].astype(embedding.dtype)
    is_copy = neighbours.distances[:, 0] <= _ROUNDING * neighbours.distances[:, min(1, k - 1)]
    settled[is_copy] = embedding[neighbours.indices[is_copy, 0]]
    return settled


@parallel_kernel
def _settle(
    start: int, stop: int, thread: int, edges: Edges, tree: Tree, queues: NDArray, out: NDArray
) -> None:
    """y += (repulsion / sum_j w_j / exaggeration - attraction) / sum_j p_j w_j."""
    like = v.wide(out)
    for i in range(start, stop):
        # Start at the neighbour that suits best. Their mean could lie between clusters.
        y, least = place_of(edges, 0), np.inf
        for position in range(edges.indptr[i], edges.indptr[i + 1]):
            trial = place_of(edges, edges.indices[position])
            divergence = divergence_part(edges, i, trial)
            if divergence < least:
                y, least = trial, divergence
        for _ in range(_N_STEPS):
            # A row fills all the lanes, so that no other has a say in which nodes are opened.
            x0, x1, x2 = v.splat(like, y[0]), v.splat(like, y[1]), v.splat(like, y[2])
            away = repulsion(tree, x0, x1, x2, slot_of(queues, thread))
            towards = attraction(edges, i, y)
            for axis in range(3):
                push = v.lane(away[axis] / away[3], 0) / _EXAGGERATION
                out[i, axis] = y[axis] + (push - towards[axis]) / towards[3]
            y = out[i, 0], out[i, 1], out[i, 2]
