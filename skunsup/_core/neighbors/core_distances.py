"""HDBSCAN's core distance: the radius of the least ball around a row that holds `min_samples` rows.

The row itself is one of them, and each row counts `counts` times.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.products import TILE_ROWS, panel_width, tile_rows
from skunsup._core.metrics.kernels import SQUARED, distance_tile
from skunsup._core.metrics.pairs import Pairs
from skunsup._core.neighbors.kd_search import backtrack, descend, panel_to_box
from skunsup._core.neighbors.kd_tree import KDTree
from skunsup._core.neighbors.search import nearest_others_in
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.emitter import Vector
from skunsup._core.simd.jit import inline


def core_distances(pairs: Pairs, min_samples: int, counts: NDArray) -> NDArray:
    """Under any metric. If there are too few rows, it is the distance to the farthest."""
    if min_samples == 1:
        return np.zeros(pairs.n_rows)
    k = int(np.clip(np.sort(counts).cumsum().searchsorted(min_samples), 1, pairs.n_rows - 1))
    indices, distances = nearest_others_in(pairs, k)
    if (counts == 1).all():
        return distances[:, -1].copy()
    n_too_few = (counts[:, None] + counts[indices].cumsum(axis=1) < min_samples).sum(axis=1)
    cores = distances[np.arange(len(counts)), np.minimum(n_too_few, k - 1)]
    return np.where(counts >= min_samples, 0, cores)


def squared_cores_in_tree(tree: KDTree, min_samples: int, counts: NDArray) -> NDArray:
    """For the tree's own points, with whole `counts` that add up to at least `min_samples`."""
    (n, d), width = tree.points.shape, panel_width(np.float64)
    tasks = plan(n, SCALAR * (min_samples + 16) * (min_samples / 8 + 2 * d), multiple=width)
    panels = aligned_zeros((n_threads_for(tasks), d, width), np.float64)
    lists = aligned_zeros((n_threads_for(tasks), min_samples + 1, width), np.float64)
    _walk(tasks, tree, counts.astype(np.int64), panels, lists, squares := np.empty(n))
    return squares


@parallel_kernel
def _walk(
    start: int,
    stop: int,
    thread: int,
    tree: KDTree,
    counts: NDArray,
    panels: NDArray,
    lists: NDArray,
    squares: NDArray,
) -> None:
    """A vector of neighbouring points walks together. Each lane keeps its least squares, sorted."""
    panel, least, like = panels[thread], lists[thread], v.wide(panels)
    n_leaves, k = len(tree.axes), len(least) - 1
    for first in range(start, stop, v.lanes(like)):
        count = min(v.lanes(like), stop - first)
        for lane in range(v.lanes(like)):
            for j in range(len(panel)):
                panel[j, lane] = tree.points[first + min(lane, count - 1), j]
        kth, n_listed, middle = v.splat(like, np.inf), 0, tree.points[first + (count >> 1)]
        for rank in range(1, k + 1):
            v.store(least, (rank, 0), kth)
        node = trail = 1
        while node:
            if v.bits(panel_to_box(tree.boxes[node], panel) < kth):
                if node < n_leaves:
                    node, trail = descend(tree, node, trail, middle)
                    continue
                end = tree.starts[node - n_leaves + 1]
                for top in range(tree.starts[node - n_leaves], end, TILE_ROWS):
                    tile = distance_tile(tree.points, tile_rows(top, end), panel, SQUARED)
                    for r in range(min(TILE_ROWS, end - top)):
                        n_copies = counts[top + r]
                        while n_copies and v.bits(tile[r] < kth):
                            n_copies, n_listed = n_copies - 1, min(n_listed + 1, k)
                            _insert(least, n_listed, tile[r])
                            kth = v.load(least, (k, 0), like)
            node, trail = backtrack(node, trail)
        v.store_first(squares, first, count, kth)


@inline
def _insert(least: NDArray, rank: int, value: Vector) -> None:
    """Into `least[1 : rank + 1]`, whose last value drops out. The 0 in `least[0]` ends the loop."""
    old = v.load(least, (rank, 0), value)
    while True:
        before = v.load(least, (rank - 1, 0), value)
        v.store(least, (rank, 0), v.minimum(v.maximum(value, before), old))
        if not v.bits(value < before):
            return
        rank, old = rank - 1, before
