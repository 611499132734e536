"""Clusters held as dense centres in a k-d tree, with no distance matrix."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.linalg.products import pack
from skunsup._core.metrics.euclidean import squared_distance
from skunsup._core.metrics.kernels import SQUARED, dense_gaps
from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import fma, lanes, load_first, maximum, minimum, splat, total
from skunsup._linkage.clusters import cost_between
from skunsup._linkage.kdtree import (
    HIGH,
    LOW,
    Layout,
    Tree,
    arrange,
    backtrack,
    descend,
    leaf_rows,
    make_tree,
    search,
)
from skunsup._linkage.linkages import (
    GROUP,
    SPREAD,
    WEIGHT,
    centre_cost,
    first_traits,
    merge_traits,
    share,
)


class Centres(NamedTuple):
    linkage: int
    tree: Tree  # A cluster's group is one of its rows.
    sizes: NDArray

    def search_operations(self) -> int:
        return self.tree.points.size

    def focus(self, a: int) -> None:
        pass

    def cost_between(self, a: int, b: int) -> float:
        points, traits = self.tree.points, self.tree.traits
        squared = squared_distance(points, a, points, b)
        return centre_cost(squared, traits[a, SPREAD], traits[a, WEIGHT], traits, b)

    def nearest(self, a: int) -> Any:
        tree, n_leaves = self.tree, len(self.tree.axes)
        point, spread, weight = tree.points[a], tree.traits[a, SPREAD], tree.traits[a, WEIGHT]
        slot, best, node, trail = a, np.inf, 1, 1
        while node:
            box = tree.trait_boxes[node]
            least = _gap_to_box(tree.boxes[node], point) + (spread + box[LOW, SPREAD])
            if least < best * (weight + box[HIGH, WEIGHT]):
                if node < n_leaves:
                    node, trail = descend(tree, node, trail, point)
                    continue
                for b in range(tree.starts[node - n_leaves], tree.starts[node - n_leaves + 1]):
                    cost = cost_between(self, a, b)
                    if cost < best and b != a:
                        slot, best = b, cost
            node, trail = backtrack(node, trail)
        return slot, best

    def merge(self, a: int, b: int, cost: float) -> None:
        _move_centre(self, a, b)
        tree, n_leaves, leaf = self.tree, len(self.tree.axes), 0
        step = n_leaves >> 1
        while step:
            leaf += step if tree.starts[leaf + step] <= b else 0
            step >>= 1
        node = n_leaves + leaf
        while node and _widen(tree.boxes[node], tree.points[b]) | _widen(
            tree.trait_boxes[node], tree.traits[b]
        ):
            node >>= 1

    def names(self) -> NDArray:
        return self.tree.traits[:, GROUP].astype(np.int64)

    def search(self, queries: NDArray) -> tuple[NDArray, NDArray]:
        return search(self.tree, self.tree.points, self.tree.traits, queries, weighted=True)

    def merged(self, first: NDArray, second: NDArray) -> "Centres":
        _move_centres(self, first, second)
        return self.survivors()

    def survivors(self) -> "Centres":
        """Without the emptied slots, in tight boxes. Leaves that have thinned out are joined."""
        tree, kept = self.tree, np.flatnonzero(self.sizes > 0)
        starts, axes = np.searchsorted(kept, tree.starts), tree.axes
        while len(axes) > 1 and len(kept) < 0.7 * len(axes) * leaf_rows(tree.points.shape[1]):
            starts, axes = starts[::2].copy(), axes[: len(axes) // 2]
        points, traits = tree.points.take(kept, axis=0), tree.traits.take(kept, axis=0)
        tree = make_tree(points, traits, Layout(starts, axes))
        return Centres(self.linkage, tree, self.sizes[kept])

    def cost_matrix(self) -> NDArray:
        points, (spreads, weights, _) = self.tree.points, self.tree.traits.T.copy()
        costs = np.empty((len(points), len(points)))
        dense_gaps(read_only(points), pack(points.T, np.float64), SQUARED, costs)
        for start in range(0, len(points), 64):
            rows = slice(start, start + 64)
            costs[rows] += spreads[rows, None] + spreads
            costs[rows] /= weights[rows, None] + weights
        return costs


def hold_centres(linkage: int, X: NDArray, spreads: NDArray, *, in_tree: bool = True) -> Centres:
    """Single rows: in the order of a k-d tree, or else as they are, in one leaf."""
    n = len(X)
    one_leaf = np.arange(n), Layout(np.array([0, n]), np.zeros(1, np.int64))
    order, layout = arrange(X) if in_tree else one_leaf
    points = X.take(order, axis=0).astype(np.float64, copy=False)
    tree = make_tree(points, first_traits(order, spreads[order]), layout)
    origin = exact_origin(*tree.boxes[1])
    if origin.any():
        points -= origin
        tree.boxes[1:] -= origin
    return Centres(linkage, tree, np.ones(n))


def exact_origin(low: NDArray, high: NDArray) -> NDArray:
    """A shift for columns so far from zero that their centres would round coarsely.

    Their values are within a factor of two of it, so subtracting it rounds nothing.
    """
    nearest = np.clip(0, low, high)
    return np.where(high - low <= np.abs(nearest), nearest, 0)


@kernel
def _move_centres(centres: Centres, first: NDArray, second: NDArray) -> None:
    for k in range(len(first)):
        _move_centre(centres, first[k], second[k])


@inline
def _move_centre(centres: Centres, a: int, b: int) -> None:
    points, squared = centres.tree.points, 0.0
    part = share(centres.linkage, centres.sizes[a], centres.sizes[b])
    for j in range(points.shape[1]):
        gap = points[a, j] - points[b, j]
        points[b, j] += part * gap  # Equal centres stay exactly where they are.
        squared += gap * gap
    merge_traits(centres.linkage, centres.tree.traits, centres.sizes, a, b, squared)


@inline
def _gap_to_box(box: NDArray, point: NDArray) -> float:
    n, squares = len(point), splat(point, 0.0)
    for j in range(0, n, lanes(point)):
        x, low = load_first(point, j, n - j), load_first(box, (LOW, j), n - j)
        gap = x - minimum(maximum(x, low), load_first(box, (HIGH, j), n - j))
        squares = fma(gap, gap, squares)
    return total(squares)


@inline
def _widen(box: NDArray, point: NDArray) -> bool:
    widened = False
    for j in range(len(point)):
        if not box[LOW, j] <= point[j] <= box[HIGH, j]:
            box[LOW if point[j] < box[LOW, j] else HIGH, j], widened = point[j], True
    return widened
