"""The nearest dense rows by Manhattan distance, with no table of distances in between."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.copies import copy_rows
from skunsup._core.linalg.products import TILE_ROWS, panel_width, tile_rows
from skunsup._core.metrics.kernels import ABSOLUTE, distance_tile
from skunsup._core.neighbors.lists import Neighbours, empty_lists, insert
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.planner import MULTIPLY_ADD, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros


def nearest_by_manhattan(X: NDArray, k: int) -> Neighbours:
    """Each row's k nearest among the other rows, as `search.nearest_others` finds them."""
    (n, d), width = X.shape, panel_width(np.float64)
    # Shuffled, since in a sorted table each candidate would displace the one before.
    order, found = np.random.default_rng(0).permutation(n), empty_lists(n, k)
    tasks = plan(-(-n // width), width * n * 2 * MULTIPLY_ADD * (d + 4))
    lanes = aligned_zeros((n_threads_for(tasks), 1 + TILE_ROWS, width), np.float64)
    panels = aligned_zeros((len(lanes), d, width), np.float64)
    _search(tasks, X, copy_rows(X, np.float64, order), order, panels, lanes, found)
    return found


@parallel_kernel
def _search(
    start: int,
    stop: int,
    thread: int,
    X: NDArray,
    shuffled: NDArray,
    names: NDArray,
    panels: NDArray,
    lanes: NDArray,
    found: Neighbours,
) -> None:
    """A panel has a query in each lane. `lanes` holds their limits, and then a tile."""
    panel, limits, n = panels[thread], lanes[thread, 0], len(X)
    for p in range(start, stop):
        first = p * len(limits)
        for lane in range(len(limits)):
            limits[lane] = np.inf if first + lane < n else -1.0
        for i in range(first, min(first + len(limits), n)):
            for k in range(len(panel)):
                panel[k, i - first] = X[i, k]
            for k in range(found.indices.shape[1]):
                found.indices[i, k], found.distances[i, k] = 0, np.inf
        for top in range(0, n, TILE_ROWS):
            tile = distance_tile(shuffled, tile_rows(top, n), panel, ABSOLUTE)
            limit, hits = v.load(limits, 0, v.wide(limits)), 0
            for r in range(TILE_ROWS):
                hits |= v.bits(tile[r] <= limit)
            if hits:
                v.store_rows(lanes[thread], (1, 0), tile)
                for r in range(min(TILE_ROWS, n - top)):
                    distances = lanes[thread, 1 + r]
                    hits = v.bits(v.load(distances, 0, limit) <= limit)
                    while hits:
                        lane, hits = v.lowest_bit(hits), hits & (hits - 1)
                        if first + lane != names[top + r]:
                            insert(found, first + lane, names[top + r], distances[lane])
                            limits[lane] = found.distances[first + lane, -1]
