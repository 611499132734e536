"""A balanced k-d tree of centres, searched by a vector of queries at a time.

Node 1 is the root, and node i has the children 2i and 2i + 1. Where boxes rule out little, as in
many dimensions, a search is a plain tiled scan.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.linalg.products import TILE_ROWS, padded_zeros, panel_width, tile_rows
from skunsup._core.metrics.kernels import SQUARED, gap_tile
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import (
    bits,
    fma,
    lanes,
    load,
    load_first,
    lowest_bit,
    maximum,
    minimum,
    splat,
    store_first,
    where,
    wide,
)
from skunsup._linkage.linkages import GROUP, SPREAD, WEIGHT, centre_cost

LOW, HIGH = 0, 1
_SAMPLE = 32  # Rows that choose a node's axis.
_SPLIT_ROWS = 2**14  # In one task.
_SEARCH_OPERATIONS = 4e9  # In one task, if nothing is ruled out.


class Layout(NamedTuple):
    starts: NDArray  # Of each leaf's rows, and then their end.
    axes: NDArray  # Of each inner node's split.


class Tree(NamedTuple):
    points: NDArray
    traits: NDArray
    starts: NDArray
    axes: NDArray
    boxes: NDArray  # (n_nodes, 2, n_features): LOW and HIGH.
    trait_boxes: NDArray


def leaf_rows(n_features: int) -> int:
    return min(48, 20 + 2 * n_features)


def arrange(X: NDArray) -> tuple[NDArray, Layout]:
    """An order of the rows in which every node is a range, by median splits."""
    X, n = read_only(X, np.float64), len(X)
    depth = max(0, round(np.log2(n / leaf_rows(X.shape[1]))))
    starts = np.arange(2**depth + 1) * n // (2**depth * TILE_ROWS) * TILE_ROWS
    starts[-1] = n
    order, keys, axes = np.arange(n), np.empty(n), np.zeros(2**depth, np.int64)
    for level in range(depth):
        split = partial(_split, X, order, keys, starts, axes, level)
        parallel_ranges(split, 2**level, max(1, 2**level * _SPLIT_ROWS // n))
    return order, Layout(starts, axes)


@kernel
def _split(
    X: NDArray,
    order: NDArray,
    keys: NDArray,
    starts: NDArray,
    axes: NDArray,
    level: int,
    first: int,
    last: int,
) -> None:
    n_leaves = len(axes) >> level
    for k in range(first, last):
        start, stop = starts[k * n_leaves], starts[(k + 1) * n_leaves]
        rows, values = order[start:stop], keys[start:stop]
        axis = axes[(1 << level) + k] = _widest_axis(X, rows)
        for i in range(len(rows)):
            values[i] = X[np.uint64(rows[i]), np.uint64(axis)]
        _select(values, rows, starts[k * n_leaves + (n_leaves >> 1)] - start)


@inline
def _widest_axis(X: NDArray, rows: NDArray) -> int:
    axis, widest, step = 0, -1.0, max(4, len(rows) // _SAMPLE)
    for j in range(X.shape[1]):
        width = 0.0
        for i in range(step, len(rows), step):
            width += abs(X[rows[i], j] - X[rows[i - step], j])
        if width > widest:
            axis, widest = j, width
    return axis


@inline
def _select(keys: NDArray, rows: NDArray, rank: int) -> None:
    """Quickselect with no branch to mispredict: the `rank` smallest keys go first."""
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
        middle: Any = np.int64(end)
        if middle <= rank:
            low, floor = middle, pivot
        elif repeated:
            return
        else:
            high = middle


def make_tree(points: NDArray, traits: NDArray, layout: Layout) -> Tree:
    """For float64 points in the layout's order. The tree shares their memory."""
    return Tree(points, traits, *layout, bound(points, layout.starts), bound(traits, layout.starts))


def bound(values: NDArray, starts: NDArray) -> NDArray:
    boxes = np.empty((2 * (len(starts) - 1), 2, values.shape[1]))
    _bound(values, starts, boxes, boxes.reshape(-1, values.shape[1]))
    return boxes


@kernel
def _bound(values: NDArray, starts: NDArray, boxes: NDArray, corners: NDArray) -> None:
    n_leaves, n_columns = len(starts) - 1, values.shape[1]
    for node in range(len(boxes) - 1, 0, -1):
        if node >= n_leaves:
            lows = highs = values[starts[node - n_leaves] : starts[node - n_leaves + 1]]
            step = 1
        else:
            lows, highs, step = corners[4 * node : 4 * node + 3], corners[4 * node + 1 :], 2
        for j in range(0, n_columns, lanes(values)):
            low, high = splat(values, np.inf), splat(values, -np.inf)
            for i in range(0, len(lows), step):
                low = minimum(load_first(lows, (i, j), n_columns - j), low)
                high = maximum(load_first(highs, (i, j), n_columns - j), high)
            store_first(boxes, (node, LOW, j), n_columns - j, low)
            store_first(boxes, (node, HIGH, j), n_columns - j, high)


@inline
def descend(tree: Tree, node: int, trail: int, point: NDArray) -> Any:
    """Go to the child on the side of `point`. `trail` has a bit for each sibling still to see."""
    axis = tree.axes[node]
    return 2 * node + (point[axis] >= tree.boxes[2 * node + 1, LOW, axis]), 2 * trail + 1


@inline
def backtrack(node: int, trail: int) -> Any:
    """Go to the next sibling to see. A walk starts at (1, 1), and ends at node 0."""
    levels = lowest_bit(trail)
    return (node >> levels) ^ 1, (trail >> levels) ^ 1


def search(
    tree: Tree,
    points: NDArray,
    traits: NDArray,
    queries: NDArray,
    limits: NDArray | None = None,
    *,
    weighted: bool = False,
) -> tuple[NDArray, NDArray]:
    """The nearest neighbour of each `points[queries]` and its cost, or else -1 and its limit.

    Unless `weighted`, costs are plain squared distances. It is fastest when consecutive queries
    lie close together.
    """
    found = np.empty(len(queries), np.int64)
    costs = np.full(len(queries), np.inf) if limits is None else limits.copy()
    width = panel_width(np.float64)

    def task(start: int, stop: int) -> None:
        panel, part = padded_zeros(points.shape[1] + 3, width, np.float64), slice(start, stop)
        results = found[part], costs[part]
        _search(tree, points, traits, weighted or None, queries[part], *results, panel)

    size = min(
        max(len(queries) / 8, 2**12 / points.shape[1]), _SEARCH_OPERATIONS / tree.points.size
    )
    parallel_ranges(task, len(queries), (int(size) // width + 1) * width)
    return found, costs


@kernel
def _search(
    tree: Tree,
    points: NDArray,
    traits: NDArray,
    weighted: bool | None,  # None is a type, so the plain search compiles with no division.
    queries: NDArray,
    found: NDArray,
    costs: NDArray,
    panel: NDArray,
) -> None:
    like, n_leaves, n_features = wide(panel), len(tree.axes), points.shape[1]
    for first in range(0, len(queries), lanes(like)):
        count = min(lanes(like), len(queries) - first)
        for k in range(count):
            query = queries[first + k]
            for j in range(n_features):
                panel[j, k] = points[query, j]
            for j in range(3):
                panel[n_features + j, k] = traits[query, j]
        spread = load(panel, (n_features + SPREAD, 0), like)
        weight = load(panel, (n_features + WEIGHT, 0), like)
        group = load(panel, (n_features + GROUP, 0), like)
        best, slot = load_first(costs, first, count, like), splat(like, -1.0)  # Spare lanes: 0.
        guide, node, trail = points[queries[first + (count >> 1)]], 1, 1
        while node:
            box = tree.trait_boxes[node]
            least, limit = _gaps_to_box(tree.boxes[node], panel), best
            if weighted is not None:
                least = least + (spread + box[LOW, SPREAD])
                limit = best * (weight + box[HIGH, WEIGHT])
            mixed = (group != box[LOW, GROUP]) | (group != box[HIGH, GROUP])
            if bits(mixed & (least < limit)):
                if node < n_leaves:
                    node, trail = descend(tree, node, trail, guide)
                    continue
                stop = tree.starts[node - n_leaves + 1]
                for start in range(tree.starts[node - n_leaves], stop, TILE_ROWS):
                    rows = tile_rows(start, stop)
                    squares = gap_tile(tree.points, rows, panel, SQUARED)
                    for r in range(TILE_ROWS):
                        row = np.uint64(rows[r])
                        cost = squares[r]
                        if weighted is not None:
                            cost = centre_cost(cost, spread, weight, tree.traits, row)
                        better = (cost < best) & (group != tree.traits[row, GROUP])
                        best, slot = where(better, cost, best), where(better, rows[r], slot)
            node, trail = backtrack(node, trail)
        store_first(costs, first, count, best)
        store_first(found, first, count, slot)


@inline
def _gaps_to_box(box: NDArray, panel: NDArray) -> Any:
    squares = wide(panel)
    for j in range(box.shape[1]):
        x = load(panel, (j, 0), squares)
        gap = x - minimum(maximum(x, box[LOW, j]), box[HIGH, j])
        squares = fma(gap, gap, squares)
    return squares
