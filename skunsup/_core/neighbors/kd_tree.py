"""A balanced k-d tree (Bentley 1975), with a bounding box for each node.

Node 1 is the root, and node i has the children 2i and 2i + 1. The points are stored in an order in
which every node is a range.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.data.tables import float_type
from skunsup._core.linalg.products import TILE_ROWS
from skunsup._core.metrics.kernels import SQUARED, Kind
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline

LOW, HIGH = 0, 1
_SUBTREES = 256  # Whose boxes are filled side by side.
_AXIS_SAMPLE = 32  # Rows that choose a node's axis.


class Splits(NamedTuple):
    starts: NDArray  # Of each leaf's points, and then their end.
    axes: NDArray  # Of each inner node. Its length is also the number of leaves.


class KDTree(NamedTuple):
    points: NDArray
    terms: NDArray  # See `costs`.
    starts: NDArray
    axes: NDArray
    boxes: NDArray  # (n_nodes, 2, n_features): the LOW and the HIGH corner.
    term_boxes: NDArray
    norm: Kind = SQUARED  # Or ABSOLUTE, for the searches that take a vector of queries.


def leaf_size(n_features: int) -> int:
    return min(48, 20 + 2 * n_features)


def split_at_medians(X: NDArray, starts: NDArray | None = None) -> tuple[NDArray, Splits]:
    """An order of the rows in which every node is a range, and those ranges.

    `starts` may give the ranges of the leaves, whose number is a power of two. Some may be empty.
    """
    X, n = read_only(X, float_type(X.dtype)), len(X)
    if starts is None:
        n_leaves = 2 ** max(0, round(np.log2(n / leaf_size(X.shape[1]))))
        starts = np.arange(n_leaves + 1) * n // (n_leaves * TILE_ROWS) * TILE_ROWS
        starts[-1] = n
    depth = (len(starts) - 1).bit_length() - 1
    order, keys, axes = np.arange(n), np.empty(n), np.zeros(2**depth, np.int64)
    for level in range(depth):
        n_nodes = int(np.searchsorted(starts[: -1 : 2 ** (depth - level)], n))  # That hold rows.
        tasks = plan(n_nodes, 8 * SCALAR * n / n_nodes)
        _split_level(tasks, X, order, keys, starts, axes, level)
    return order, Splits(starts, axes)


@parallel_kernel
def _split_level(
    first: int,
    last: int,
    thread: int,
    X: NDArray,
    order: NDArray,
    keys: NDArray,
    starts: NDArray,
    axes: NDArray,
    level: int,
) -> None:
    n_leaves = len(axes) >> level  # Under each node of this level.
    for k in range(first, last):
        start, stop = starts[k * n_leaves], starts[(k + 1) * n_leaves]
        rows, values = order[start:stop], keys[start:stop]
        axis = axes[(1 << level) + k] = _widest_axis(X, rows)
        for i in range(len(rows)):
            values[i] = X[np.uint64(rows[i]), np.uint64(axis)]
        _quickselect(values, rows, starts[k * n_leaves + (n_leaves >> 1)] - start)


@inline
def _widest_axis(X: NDArray, rows: NDArray) -> int:
    axis, widest, step = 0, -1.0, max(4, len(rows) // _AXIS_SAMPLE)
    for j in range(X.shape[1]):
        width = 0.0
        for i in range(step, len(rows), step):
            width += abs(X[rows[i], j] - X[rows[i - step], j])
        if width > widest:
            axis, widest = j, width
    return axis


@inline
def _quickselect(keys: NDArray, rows: NDArray, rank: int) -> None:
    """Move the `rank` smallest keys to the front. The partition has no branch to mispredict."""
    low, high, draw, floor = 0, len(keys), rank, -np.inf
    while low < rank < high:
        draw, third = (draw * 1103515245 + 12345) & 0x7FFFFFFF, (high - low) // 3
        at = low + (draw * third >> 31)
        x, y, z = keys[at], keys[at + third], keys[at + 2 * third]
        pivot, end = max(min(x, y), min(max(x, y), z)), np.uint64(low)
        repeated = pivot == floor  # Then no key is smaller, and its equals are set aside.
        for i in range(np.uint64(low), np.uint64(high)):
            key, row = keys[i], rows[i]
            keys[i], rows[i] = keys[end], rows[end]
            keys[end], rows[end] = key, row
            end += np.uint64((key < pivot) | (repeated & (key == pivot)))
        middle = int(np.int64(end))
        if middle <= rank:
            low, floor = middle, pivot
        elif repeated:
            return
        else:
            high = middle


def make_kd_tree(points: NDArray, terms: NDArray, splits: Splits, norm: Kind = SQUARED) -> KDTree:
    """For float64 points in the order of the splits. The tree shares their memory."""
    boxes, term_boxes = bounding_boxes(points, splits.starts), bounding_boxes(terms, splits.starts)
    return KDTree(points, terms, *splits, boxes, term_boxes, norm)


def bounding_boxes(values: NDArray, starts: NDArray) -> NDArray:
    (n, d), n_leaves = values.shape, len(starts) - 1
    boxes, n_subtrees = np.empty((2 * n_leaves, 2, d)), min(n_leaves, _SUBTREES)
    arrays = values, starts, boxes, boxes.reshape(-1, d)
    tasks = plan(n_subtrees, (3 * SCALAR + STREAMED * d) * n / n_subtrees)
    _fill_boxes(tasks, n_subtrees, 2 * n_leaves, *arrays)
    _fill_boxes(plan(1, 0), 1, n_subtrees, *arrays)
    return boxes


@parallel_kernel
def _fill_boxes(
    start: int,
    stop: int,
    thread: int,
    first_root: int,
    end: int,
    values: NDArray,
    starts: NDArray,
    boxes: NDArray,
    corners: NDArray,
) -> None:
    """An item is the subtree of node `first_root + item`, as far down as the nodes before `end`.

    A leaf's box holds its points, and an inner node's holds its children's corners.
    """
    n_leaves, n_columns, width = len(starts) - 1, values.shape[1], end // (2 * first_root)
    while width:  # Of a subtree, at this level.
        for node in range((first_root + start) * width, (first_root + stop) * width):
            if node >= n_leaves:
                lows = highs = values[starts[node - n_leaves] : starts[node - n_leaves + 1]]
                step = 1
            else:
                lows, highs, step = corners[4 * node : 4 * node + 3], corners[4 * node + 1 :], 2
            for j in range(0, n_columns, v.lanes(values)):
                low, high = v.splat(values, np.inf), v.splat(values, -np.inf)
                for i in range(0, len(lows), step):
                    low = v.minimum(v.load_first(lows, (i, j), n_columns - j), low)
                    high = v.maximum(v.load_first(highs, (i, j), n_columns - j), high)
                v.store_first(boxes, (node, LOW, j), n_columns - j, low)
                v.store_first(boxes, (node, HIGH, j), n_columns - j, high)
        width >>= 1


@inline
def refit_boxes(tree: KDTree, i: int) -> None:
    """Widen the boxes above point i, after it has moved or its terms have changed."""
    n_leaves, leaf = len(tree.axes), 0
    step = n_leaves >> 1
    while step:
        leaf += step if tree.starts[leaf + step] <= i else 0
        step >>= 1
    node, point, terms = n_leaves + leaf, tree.points[i], tree.terms[i]
    while node and _widen(tree.boxes[node], point) | _widen(tree.term_boxes[node], terms):
        node >>= 1


@inline
def _widen(box: NDArray, point: NDArray) -> bool:
    widened = False
    for j in range(len(point)):
        if not box[LOW, j] <= point[j] <= box[HIGH, j]:
            box[LOW if point[j] < box[LOW, j] else HIGH, j], widened = point[j], True
    return widened
