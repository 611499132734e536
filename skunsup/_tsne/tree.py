"""A k-d tree over the map, whose leaves each fill one vector.

Centres and radii are measured anew at each step, so an order that has gone stale costs time but no
accuracy.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.linalg.products import panel_width
from skunsup._core.neighbors.kd_tree import split_at_medians
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.atomics import atomic_add
from skunsup._core.simd.jit import inline

LEAF = panel_width(np.float32)
SMALLEST_LEAF = 8  # On any processor. An order for these leaves suits larger ones too.

# A node is far where its radius is less than _ANGLE * sqrt(_SMOOTH + distance**2). Over short
# distances the force is nearly linear, and a linear force is exactly that of the centre of mass.
_ANGLE, _SMOOTH = 0.5, 0.04
# A node's columns, after its centre. It is far where 1 / w = 1 + distance**2 is at least FAR, and
# then acts as its MASS would at 1 / w - CORRECTION. LOG_AREAS is a sum over its leaves.
MASS, FAR, CORRECTION, LOG_AREAS = 3, 4, 5, 6


class Tree(NamedTuple):
    """Node i has the children 4 i + 1 to 4 i + 4. The last three quarters are the leaves."""

    order: NDArray  # The row in each slot. The last one repeats to fill its leaf.
    spans: NDArray  # (n_nodes, 2): each node's first slot and its number of places
    nodes: NDArray  # (n_nodes, 8)
    axes: tuple[NDArray, ...]  # Two or three coordinates, by slot. A line is taken as a plane.
    n_measured: NDArray  # How many of each node's places its children have measured.
    n_components: int


def build_tree(places: NDArray, order: NDArray, n_components: int) -> Tree:
    """A tree over `padded_places`, in their `kd_order`."""
    n, n_axes, spans = len(order), max(2, n_components), _spans(len(order))
    order = np.append(order, order[-1].repeat(-n % LEAF))
    axes = aligned_zeros((n_axes, len(order)), np.float32)
    nodes = aligned_zeros((len(spans), 8), np.float32)
    tree = Tree(order, spans, nodes, tuple(axes), np.zeros(len(spans), np.int64), int(n_components))
    _fill(plan(len(order), 20 * SCALAR, multiple=LEAF), places, tree)
    return tree


def leaf_area(tree: Tree) -> float:
    """The geometric mean of the leaves' squared radii, up to a factor."""
    return math.exp(tree.nodes.item(0, LOG_AREAS) * LEAF / len(tree.order))


@functools.lru_cache(maxsize=1)
def _spans(n_places: int) -> NDArray:
    depth = _depth(n_places)
    sizes = [LEAF * 4**height for height in range(depth, -1, -1)]
    firsts = np.concatenate([np.arange(0, sizes[0], size) for size in sizes])
    counts = np.clip(n_places - firsts, 0, np.repeat(sizes, 4 ** np.arange(depth + 1)))
    return read_only(np.column_stack([firsts, counts]))


def _depth(n_places: int) -> int:
    return max(1, (((n_places - 1) // LEAF).bit_length() + 1) // 2)


def kd_order(places: NDArray, leaf: int = LEAF) -> NDArray:
    """Halve the root's slots across their longest side, then the halves, and so down to leaves."""
    starts = np.arange(0, LEAF * 4 ** _depth(len(places)) + 1, leaf)
    places = places.astype(np.float32, copy=False)
    return split_at_medians(places, np.minimum(starts, len(places)))[0]


@parallel_kernel
def _fill(start: int, stop: int, thread: int, places: NDArray, tree: Tree) -> None:
    for slot in range(start, stop):
        for axis in range(len(tree.axes)):
            tree.axes[axis][slot] = places[np.uint64(tree.order[slot]), axis]
    measure_nodes(tree, start, stop)


@inline
def measure_nodes(tree: Tree, start: int, stop: int) -> None:
    """Measure the leaves of these slots. Tasks must do so once for each leaf.

    The task that finishes a node's last child goes on to measure that node (Karras, 2012).
    """
    for leaf in range(start // LEAF, stop // LEAF):
        node = len(tree.nodes) // 4 + leaf
        while True:
            _measure(tree, node)
            parent, count = (node - 1) >> 2, tree.spans[node, 1]
            if (
                node == 0
                or atomic_add(tree.n_measured, parent, count) + count < tree.spans[parent, 1]
            ):
                break
            node, tree.n_measured[parent] = parent, 0


@inline
def _measure(tree: Tree, index: int) -> None:
    nodes, axes, zero = tree.nodes, tree.axes, v.wide(tree.nodes)
    node, first, count = nodes[index], tree.spans[index, 0], tree.spans[index, 1]
    is_leaf = 4 * index + 1 >= len(nodes)
    if is_leaf:
        for axis in range(len(axes)):
            node[axis] = v.total(v.load_first(axes[axis], first, count, zero)) / count
    else:
        children = nodes[4 * index + 1 : 4 * index + 5]
        for column in range(MASS):
            total = 0.0
            for child in range(4):
                total += children[child, MASS] * children[child, column]
            node[column] = total / count
        a, b, c, d = children[:, LOG_AREAS]
        node[LOG_AREAS] = a + b + c + d
    if index == 0:  # The root is always opened.
        return
    farthest = moment = zero
    for offset in range(0, count, LEAF):
        squares = zero
        for axis in range(len(axes)):
            difference = v.load(axes[axis], first + offset, zero) - node[axis]
            squares = v.fma(difference, difference, squares)
        farthest = v.maximum(farthest, squares)
        moment += v.where(v.iota(zero) < count - offset, squares, 0)
    far = 1 + v.largest(farthest) / _ANGLE**2 - _SMOOTH
    node[MASS], node[FAR] = count, far
    # The second-order term of w for a round cloud, as seen from where it is just far.
    node[CORRECTION] = v.total(moment) / count * ((4 - 4 / far) / tree.n_components - 1)
    if is_leaf:
        node[LOG_AREAS] = math.log(far - 1 + 2 * _SMOOTH)
