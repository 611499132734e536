"""Places for new rows in a map that stays fixed (after Poličar, Stražar and Zupan, 2021)."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._tsne.affinities import conditional_affinities
from skunsup._tsne.attraction import padded_places
from skunsup._tsne.repulsion import repulsion
from skunsup._tsne.tree import LEAF, Tree, build_tree, measure_tree

PERPLEXITY = 5.0

_EXAGGERATION = 1.5
_N_STEPS = 25
_ROUNDING = 1e-3  # As a share of the distance to the second nearest row.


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
    n_components = embedding.shape[1]
    places = padded_places(embedding)
    tree = build_tree(order, n_components)
    measure_tree(places, *tree)
    affinities = conditional_affinities(neighbours.distances, perplexity)

    def settle(start: int, stop: int) -> NDArray:
        anchors = places[neighbours.indices[start:stop], : len(tree.axes)].transpose(2, 0, 1)
        settled = _settle(tree, np.ascontiguousarray(anchors), affinities[start:stop])
        advance(stop - start)
        return settled.T

    settled = np.vstack(parallel_ranges(settle, len(affinities), 512))[:, :n_components]
    rows, twins = _twins(neighbours)
    settled[rows] = embedding[twins]
    return settled


def _twins(neighbours: Neighbours) -> tuple[NDArray, NDArray]:
    """The rows that are a training row but for rounding, as in an earlier step, and which one."""
    nearest_two = np.sort(neighbours.distances)[:, :2]
    rows = np.flatnonzero(nearest_two[:, 0] <= _ROUNDING * nearest_two[:, -1])
    return rows, neighbours.indices[rows, neighbours.distances[rows].argmin(axis=1)]


def _settle(tree: Tree, anchors: NDArray, affinities: NDArray) -> NDArray:
    """`anchors` has the shape (n_axes, n_rows, k), and the result (n_axes, n_rows)."""
    # Start at the neighbour that suits best. Their mean could lie between clusters.
    spreads = 1 + sum((axis[:, :, None] - axis[:, None]) ** 2 for axis in anchors)
    best = (np.log(spreads) * affinities[:, None]).sum(axis=2).argmin(axis=1)
    y = anchors[:, np.arange(len(best)), best]
    sums = np.empty((len(y) + 1, len(best) * LEAF), np.float32)
    for _ in range(_N_STEPS):
        # A row fills a leaf alone, so that no other has a say in which nodes are opened.
        repulsion(tree, tuple(y.repeat(LEAF, axis=1)), 0, sums.shape[1], sums)
        pushes = sums[:-1, ::LEAF] / sums[-1, ::LEAF]
        gaps = y[:, :, None] - anchors
        pulls = _EXAGGERATION * affinities / (1 + (gaps * gaps).sum(axis=0))
        y = y + (pushes - (pulls * gaps).sum(axis=2)) / pulls.sum(axis=1)
    return y
