"""Approximate neighbours: each row looks only in its nearest k-means cells (Jégou et al., 2011)."""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._core.metrics.pairwise import Metric, distances, prepare
from skunsup._core.parallel.threads import parallel_map
from skunsup._kmeans.driver import rough_cells
from skunsup._tsne.heaps import Neighbours, no_neighbours
from skunsup._tsne.search import build_index, rows_at_a_time, search_all, search_cells

RECALL = 0.98

_TRIAL_ROWS = 1000
_SAMPLE_PER_CELL = 32
_LLOYD_STEPS = 5


def search_near_cells(
    X: NDArray, Y: NDArray, k: int, rng: np.random.RandomState, advance: Advance = silent
) -> Neighbours:
    """Like `search_all`, where row i of X stands for row i of Y and skips it.

    Rows look in as many cells as hold the share `RECALL` of a sample's exact neighbours.
    """
    n_cells = math.isqrt(len(Y))
    sample = Y[rng.permutation(len(Y))[: _SAMPLE_PER_CELL * n_cells]]
    centres, cells = rough_cells(Y, sample, n_cells, _LLOYD_STEPS)
    index = build_index(Y, cells, len(centres))

    trial = rng.permutation(len(X))[:_TRIAL_ROWS]
    ranks = _gaps(X[trial], centres).argsort(kind="stable").argsort()
    exact = search_all(X[trial], trial, index, k)
    needed = np.take_along_axis(ranks, cells[exact.indices], axis=1)
    last_rank = int(np.quantile(needed, RECALL, method="higher"))

    found = no_neighbours(len(X), k)

    def search(group: NDArray) -> None:
        gaps = _gaps(X[group], centres)
        wanted = gaps <= np.partition(gaps, last_rank)[:, last_rank, None]
        order = gaps.sum(axis=0).argsort()  # The nearest first, so that the screen tightens early.
        found.indices[group], found.distances[group] = search_cells(
            X[group], group, index, k, order, wanted.T[order]
        )
        advance(len(group))

    size = rows_at_a_time(len(Y) * (last_rank + 1) / len(centres), Y.shape[1], most=1200)
    by_cell = np.split(np.argsort(cells, kind="stable"), np.bincount(cells).cumsum())
    groups = [cell[i : i + size] for cell in by_cell for i in range(0, len(cell), size)]
    parallel_map(search, groups)

    short = np.flatnonzero(np.isinf(found.distances[:, 0]))  # Their cells held fewer than k rows.
    found.indices[short], found.distances[short] = search_all(X[short], short, index, k)
    return found


def _gaps(X: NDArray, centres: NDArray) -> NDArray:
    metric = Metric("sqeuclidean", {})
    return distances(prepare(X, metric), prepare(centres, metric))
