"""HDBSCAN's core distance: the radius of the least ball around a row that holds `min_samples` rows.

The row itself is one of them, and each row counts `counts` times.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.copies import copy_rows
from skunsup._core.linalg.products import TILE_ROWS, panel_width, tile_rows
from skunsup._core.metrics.kernels import distance_tile
from skunsup._core.metrics.pairs import Pairs
from skunsup._core.metrics.pairwise import Points
from skunsup._core.metrics.stand_ins import coordinates, has_coordinates, restore_distances
from skunsup._core.neighbors.kd_search import backtrack, descend, panel_to_box, splits_that_prune
from skunsup._core.neighbors.kd_tree import KDTree, make_kd_tree, split_at_medians
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.neighbors.search import nearest, nearest_others_in
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of, zeros_per_thread
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.emitter import Vector
from skunsup._core.simd.jit import inline

_ROUGH_PASSES = 4  # Of a bisection that only has to tighten the walk's bound.
_FINITE = np.finfo(np.float64).max


def core_distances(pairs: Pairs, min_samples: int, counts: NDArray) -> NDArray:
    """Under any metric. If there are too few rows, it is the distance to the farthest."""
    if min_samples == 1:
        return np.zeros(pairs.n_rows)
    return cores_and_neighbours(pairs, min_samples, counts)[0]


def cores_and_neighbours(
    pairs: Pairs, min_samples: int, counts: NDArray, n_neighbours: int = 1
) -> tuple[NDArray, Neighbours]:
    """The core distances, and the lists that gave them. Those have `n_neighbours` at least."""
    k = int(np.clip(_most_rows_needed(min_samples, counts) - 1, 1, pairs.n_rows - 1))
    found = nearest_others_in(pairs, min(max(k, n_neighbours), pairs.n_rows - 1))
    if (counts == 1).all():
        return found.distances[:, k - 1].copy(), found
    within = counts[:, None] + counts[found.indices[:, :k]].cumsum(axis=1)
    last = np.minimum((within < min_samples).sum(axis=1), k - 1)
    return np.where(counts >= min_samples, 0, found.distances[np.arange(len(counts)), last]), found


def _most_rows_needed(min_samples: int, counts: NDArray) -> int:
    return 1 + int(np.sort(counts).cumsum().searchsorted(min_samples))


def kth_distances(queries: Points, reference: Points, k: int) -> NDArray:
    """To each query's k-th nearest reference row. In a k-d tree, the time is only linear in k."""
    if has_coordinates(queries) and has_coordinates(reference):
        X, Y = coordinates(queries, reference)
        if in_tree := splits_that_prune(Y):
            points, order = copy_rows(Y, np.float64, in_tree[0]), split_at_medians(X)[0]
            tree, squares = make_kd_tree(points, points, in_tree[1]), np.empty(len(X))
            X = copy_rows(X, np.float64, order)
            squares[order] = cores_in_tree(tree, X, k, np.ones(len(Y)))
            restore_distances(squares, reference)
            return squares
    return nearest(queries, reference, k).distances[:, -1]


def cores_in_tree(tree: KDTree, X: NDArray, min_samples: int, counts: NDArray) -> NDArray:
    """Around each row of X, among points whose `counts` add up to `min_samples` at least.

    They are sums of the tree's `norm`. It is fastest when consecutive rows are close.
    """
    (n, d), width = tree.points.shape, panel_width(np.float64)
    k = _most_rows_needed(min_samples, counts)
    tasks = plan(len(X), SCALAR * (k + 16) * (4 + 2 * d), multiple=width)
    panels = zeros_per_thread((n_threads_for(tasks), d, width), np.float64)
    # Each lane keeps fewer than k candidates, and the rest is room for new ones.
    shape = n_threads_for(tasks), min(n, 2 * width * k) + np.diff(tree.starts).max()
    scratch = empty_per_thread((*shape, width), float), empty_per_thread(shape, float)
    _walk(tasks, tree, X, counts, min_samples, k, panels, *scratch, squares := np.empty(len(X)))
    return squares


@parallel_kernel
def _walk(
    start: int,
    stop: int,
    thread: int,
    tree: KDTree,
    X: NDArray,
    counts: NDArray,
    min_samples: int,
    k: int,
    panels: NDArray,
    all_candidates: NDArray,
    all_weights: NDArray,
    squares: NDArray,
) -> None:
    """A vector of neighbouring points walks together, and lists the squares below its bounds."""
    panel, candidates, weights = slot_of((panels, all_candidates, all_weights), thread)
    n_leaves, like = len(tree.axes), v.wide(panels)
    for first in range(start, stop, v.lanes(like)):
        count = min(v.lanes(like), stop - first)
        for lane in range(v.lanes(like)):
            for j in range(len(panel)):
                panel[j, lane] = X[first + min(lane, count - 1), j]
        bound, middle = v.splat(like, np.inf), X[first + (count >> 1)]
        n_listed, due, node, trail = 0, k, 1, 1
        while node:
            if v.bits(panel_to_box(tree, node, panel) < bound):
                if node < n_leaves:
                    node, trail = descend(tree, node, trail, middle)
                    continue
                end = tree.starts[node - n_leaves + 1]
                for top in range(tree.starts[node - n_leaves], end, TILE_ROWS):
                    tile = distance_tile(tree.points, tile_rows(top, end), panel, tree.norm)
                    for r in range(min(TILE_ROWS, end - top)):
                        v.store(candidates, (n_listed, 0), tile[r])
                        weights[n_listed] = counts[top + r]
                        n_listed += v.bits(tile[r] < bound) != 0
            node, trail = backtrack(node, trail)
            if n_listed >= due or not node:
                is_exact = not node or n_listed > v.lanes(like) * k
                n_passes = -1 if is_exact else _ROUGH_PASSES
                bound = _bisect(candidates, weights[:n_listed], min_samples, bound, n_passes)
                n_listed = _keep_below(candidates, weights[:n_listed], bound)
                due = min(n_listed + max(k, n_listed // 2), 2 * v.lanes(like) * k)
        v.store_first(squares, first, count, bound)


@inline
def _bisect(
    candidates: NDArray, weights: NDArray, min_samples: int, high: Vector, n_passes: int
) -> Vector:
    """Lower `high` towards the least candidate with a weight of `min_samples` at or below it.

    With `n_passes=-1` it gets there. Each end of the interval moves onto a candidate.
    """
    low = zero = v.splat(high, 0.0)
    while n_passes and v.bits(low < high):
        pivot = v.minimum((low + high) * 0.5, _FINITE)
        pivot, total, below, above = v.where(pivot < high, pivot, low), zero, zero, high
        for i in range(len(weights)):
            value = v.load(candidates, (i, 0), high)
            is_within = value <= pivot
            total = v.where(is_within, total + weights[i], total)
            below = v.where(is_within, v.maximum(value, below), below)
            above = v.where(is_within, above, v.minimum(value, above))
        is_enough, n_passes = total >= min_samples, n_passes - 1
        low, high = v.where(is_enough, low, above), v.where(is_enough, below, high)
    return high


@inline
def _keep_below(candidates: NDArray, weights: NDArray, bound: Vector) -> int:
    n_kept = 0
    for i in range(len(weights)):
        value = v.load(candidates, (i, 0), bound)
        v.store(candidates, (n_kept, 0), value)
        weights[n_kept] = weights[i]
        n_kept += v.bits(value < bound) != 0
    return n_kept
