"""The k nearest among rows of few columns, by a depth-first walk of a k-d tree."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.copies import copy_rows
from skunsup._core.metrics.euclidean import squared_distance
from skunsup._core.neighbors.brute_force import Advance
from skunsup._core.neighbors.kd_search import backtrack, descend, point_to_box
from skunsup._core.neighbors.kd_tree import KDTree, bounding_boxes, split_at_medians
from skunsup._core.neighbors.lists import Neighbours, clear, empty_lists, insert
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._core.simd import vectors as v

_ROUNDING = 1 + 1e-14  # Sums of squares in another order may differ by this factor.
_ROWS_PER_REPORT = 2**18


def search_tree(
    X: NDArray, Y: NDArray, k: int, skip: NDArray, advance: Advance | None
) -> Neighbours:
    """Neighbours and squared distances. Row i of X leaves out row `skip[i]` of Y."""
    members, splits = split_at_medians(Y)
    points, found = copy_rows(Y, np.float64, members), empty_lists(len(X), k)
    boxes, columns = bounding_boxes(points, splits.starts), np.ascontiguousarray(points.T)
    tree = KDTree(points, points, *splits, boxes, boxes)  # Plain distances have no terms.
    order = members if X is Y else split_at_medians(X)[0]  # Close queries share the cache.
    for start in range(0, len(X), _ROWS_PER_REPORT):
        part = order[start : start + _ROWS_PER_REPORT]
        tasks = plan(len(part), SCALAR * (k + 16) * 16 * X.shape[1])
        _search(tasks, copy_rows(X, np.float64, part), part, skip, tree, members, columns, found)
        if advance:
            advance(len(part))
    return found


@parallel_kernel
def _search(
    start: int,
    stop: int,
    thread: int,
    queries: NDArray,
    order: NDArray,
    skip: NDArray,
    tree: KDTree,
    members: NDArray,
    columns: NDArray,
    found: Neighbours,
) -> None:
    n_leaves, zero = len(tree.axes), v.wide(columns)
    for q in range(start, stop):
        i, query, limit = order[q], queries[q], np.inf
        clear(found, i)
        node = trail = 1
        while node:
            if point_to_box(tree.boxes[node], query) <= limit:
                if node < n_leaves:
                    node, trail = descend(tree, node, trail, query)
                    continue
                end = tree.starts[node - n_leaves + 1]
                for first in range(tree.starts[node - n_leaves], end, v.lanes(zero)):
                    squares = zero
                    for j in range(len(query)):
                        diff = v.load_first(columns, (j, first), end - first, zero) - query[j]
                        squares = v.fma(diff, diff, squares)
                    close = v.bits((squares <= limit) & (v.iota(zero) < end - first))
                    while close:
                        slot, close = first + v.lowest_bit(close), close & (close - 1)
                        if members[slot] != skip[i]:
                            square = squared_distance(queries, q, tree.points, slot)
                            insert(found, i, members[slot], square)
                    limit = found.distances[i, -1] * _ROUNDING
            node, trail = backtrack(node, trail)
