"""Nearest neighbours in a k-d tree, by a depth-first walk that skips boxes that are too far.

The walk keeps no stack. `trail` has a bit for each level at which a sibling is still to be seen.
It starts at node 1 with a trail of 1, and ends at node 0.
"""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.copies import copy_rows
from skunsup._core.linalg.products import TILE_ROWS, panel_width, tile_rows
from skunsup._core.metrics.euclidean import squared_distance
from skunsup._core.metrics.kernels import SQUARED, Kind, add_term, distance_tile
from skunsup._core.neighbors.costs import (
    GROUP,
    OFFSET,
    SQUARED_DISTANCE,
    WEIGHT,
    CostKind,
    cost_to,
    make_terms,
)
from skunsup._core.neighbors.kd_tree import (
    HIGH,
    LOW,
    KDTree,
    Splits,
    make_kd_tree,
    split_at_medians,
)
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of, zeros_per_thread
from skunsup._core.parallel.planner import MULTIPLY_ADD, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.emitter import Vector
from skunsup._core.simd.jit import inline

_MOST_COLUMNS, _N_TRIALS = 48, 8
# What a scan takes for each pair and for each row, where a tree takes 1 for each column of a pair.
_SCAN_PAIR, _SCAN_ROW = 3, 80_000
_NO_LIMITS = np.empty(0)
_LIMIT = 3  # In a panel, it follows the terms.


def kd_nearest(
    tree: KDTree, queries: NDArray, kind: CostKind, limits: NDArray = _NO_LIMITS
) -> tuple[NDArray, NDArray]:
    """The nearest neighbour of each of these points and its cost, or else -1 and its limit.

    There is a limit for each of the tree's points. A vector of queries walks together, so it is
    fastest when consecutive queries are close.
    """
    return _run_search(tree, queries, kind, limits)[:2]


def splits_that_prune(X: NDArray, norm: Kind = SQUARED) -> tuple[NDArray, Splits] | None:
    """`split_at_medians(X)`, if searches among these rows would then beat a quantised scan.

    With more than a few columns, that takes groups or a low intrinsic dimension. A trial tells.
    """
    (n, d), width = X.shape, panel_width(np.float64)
    if d > _MOST_COLUMNS:
        return None
    order, splits = split_at_medians(X)
    if n >> d > 16:  # Every axis is split.
        return order, splits
    tree = make_kd_tree(copy_rows(X, np.float64, order), make_terms(np.arange(n)), splits, norm)
    trials = (np.arange(_N_TRIALS)[:, None] * n // _N_TRIALS + np.arange(width)).ravel() % n
    n_measured = _run_search(tree, trials, SQUARED_DISTANCE, _NO_LIMITS)[2].sum()
    is_faster = n_measured / _N_TRIALS * (d + 4) < _SCAN_PAIR * n + _SCAN_ROW
    return (order, splits) if is_faster else None


def _run_search(
    tree: KDTree, queries: NDArray, kind: CostKind, limits: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """The last result is how many points each thread's vectors of queries have measured."""
    (n_points, n_features), width = tree.points.shape, panel_width(np.float64)
    n_visited = min(n_points, 256 * math.pow(2, min(n_features, 64) / 2))
    tasks = plan(len(queries), MULTIPLY_ADD * n_visited * (n_features + 8), multiple=width)
    panels = zeros_per_thread((n_threads_for(tasks), n_features + _LIMIT + 1, width), np.float64)
    found, costs = np.empty(len(queries), np.int64), np.empty(len(queries))
    counts = np.zeros(len(panels), np.int64)
    _search(tasks, tree, kind, queries, limits, found, costs, panels, counts)
    return found, costs, counts


@parallel_kernel
def _search(
    start: int,
    stop: int,
    thread: int,
    tree: KDTree,
    kind: CostKind,
    queries: NDArray,
    limits: NDArray,
    found: NDArray,
    costs: NDArray,
    panels: NDArray,
    counts: NDArray,
) -> None:
    panel, like, n_measured = slot_of(panels, thread), v.wide(panels), 0
    points, n_leaves, n_features = tree.points, len(tree.axes), tree.points.shape[1]
    for first in range(start, stop, v.lanes(like)):
        count = min(v.lanes(like), stop - first)
        for k in range(count):
            query = queries[first + k]
            for j in range(n_features):
                panel[j, k] = points[query, j]
            for j in range(3):
                panel[n_features + j, k] = tree.terms[query, j]
            panel[n_features + _LIMIT, k] = limits[query] if len(limits) else np.inf
        offset = v.load(panel, (n_features + OFFSET, 0), like)
        weight = v.load(panel, (n_features + WEIGHT, 0), like)
        group = v.load(panel, (n_features + GROUP, 0), like)
        best = v.load_first(panel, (n_features + _LIMIT, 0), count, like)  # Spare lanes get 0.
        nearest, middle = v.splat(like, -1.0), points[queries[first + (count >> 1)]]
        node = trail = 1
        while node:
            box, d2 = tree.term_boxes[node], panel_to_box(tree, node, panel)
            least = cost_to(kind, d2, offset, weight, (box[LOW, OFFSET], box[HIGH, WEIGHT]))
            has_others = (group != box[LOW, GROUP]) | (group != box[HIGH, GROUP])
            if v.bits(has_others & (least < best)):
                if node < n_leaves:
                    node, trail = descend(tree, node, trail, middle)
                    continue
                begin, end = tree.starts[node - n_leaves], tree.starts[node - n_leaves + 1]
                n_measured += end - begin
                for top in range(begin, end, TILE_ROWS):
                    rows = tile_rows(top, end)
                    squares = distance_tile(points, rows, panel, tree.norm)
                    for r in range(TILE_ROWS):
                        other = tree.terms[np.uint64(rows[r])]
                        cost = cost_to(kind, squares[r], offset, weight, other)
                        better = (cost < best) & (group != other[GROUP])
                        best = v.where(better, cost, best)
                        nearest = v.where(better, rows[r], nearest)
            node, trail = backtrack(node, trail)
        v.store_first(costs, first, count, best)
        v.store_first(found, first, count, nearest)
    counts[thread] += n_measured


@inline
def nearest_other(tree: KDTree, a: int, kind: CostKind) -> tuple[int, float]:
    """For serial kernels: the nearest neighbour of the tree's own point a, and its cost."""
    n_leaves, point = len(tree.axes), tree.points[a]
    offset, weight = tree.terms[a, OFFSET], tree.terms[a, WEIGHT]
    nearest, best, node, trail = a, np.inf, 1, 1
    while node:
        box, d2 = tree.term_boxes[node], point_to_box(tree.boxes[node], point)
        if cost_to(kind, d2, offset, weight, (box[LOW, OFFSET], box[HIGH, WEIGHT])) < best:
            if node < n_leaves:
                node, trail = descend(tree, node, trail, point)
                continue
            for b in range(tree.starts[node - n_leaves], tree.starts[node - n_leaves + 1]):
                d2 = squared_distance(tree.points, a, tree.points, b)
                cost = cost_to(kind, d2, offset, weight, tree.terms[b])
                if cost < best and b != a:
                    nearest, best = b, cost
        node, trail = backtrack(node, trail)
    return nearest, best


@inline
def descend(tree: KDTree, node: int, trail: int, point: NDArray) -> tuple[int, int]:
    """Go to the child on the side of `point`."""
    axis = tree.axes[node]
    return 2 * node + (point[axis] >= tree.boxes[2 * node + 1, LOW, axis]), 2 * trail + 1


@inline
def backtrack(node: int, trail: int) -> tuple[int, int]:
    """Go to the deepest sibling that is still to be seen."""
    levels = v.lowest_bit(trail)
    return (node >> levels) ^ 1, (trail >> levels) ^ 1


@inline
def panel_to_box(tree: KDTree, node: int, panel: NDArray) -> Vector:
    sums, box = v.wide(panel), tree.boxes[node]
    for j in range(box.shape[1]):
        x = v.load(panel, (j, 0), sums)
        sums = add_term(sums, x, v.minimum(v.maximum(x, box[LOW, j]), box[HIGH, j]), tree.norm)
    return sums


@inline
def point_to_box(box: NDArray, point: NDArray) -> float:
    n, squares = len(point), v.splat(point, 0.0)
    for j in range(0, n, v.lanes(point)):
        x, low = v.load_first(point, j, n - j), v.load_first(box, (LOW, j), n - j)
        outside = x - v.minimum(v.maximum(x, low), v.load_first(box, (HIGH, j), n - j))
        squares = v.fma(outside, outside, squares)
    return v.total(squares)
