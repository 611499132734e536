"""A k-d tree over the map, whose leaves each fill one vector.

Centres and radii are measured anew at each step, so an order that has gone stale costs time but no
accuracy.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.products import panel_width
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import kernel
from skunsup._core.simd.vectors import (
    fma,
    iota,
    lanes,
    largest,
    load,
    maximum,
    total,
    where,
    wide,
)

LEAF = panel_width(np.float32)

# A node is far where its radius is less than _ANGLE * sqrt(_SMOOTH + distance**2). Over short
# distances the force is nearly linear, and a linear force is exactly that of the centre of mass.
_ANGLE, _SMOOTH = 0.5, 0.04
# A node's columns, after its centre. Spread is 1 + distance**2: the node is far from a spread of
# REACH, and then acts as its mass would at a spread that is less by BLUR.
MASS, REACH, BLUR = 3, 4, 5


class Tree(NamedTuple):
    """Node i has the children 4 i + 1 to 4 i + 4. The last three quarters are the leaves."""

    order: NDArray  # The row in each slot. The last one repeats to fill its leaf.
    spans: NDArray  # (n_nodes, 2): each node's first slot and its number of places
    nodes: NDArray  # (n_nodes, 6): centre, MASS, REACH and BLUR
    axes: tuple[NDArray, ...]  # Two or three coordinates, by slot. A line is taken as a plane.
    n_components: int


def build_tree(order: NDArray, n_components: int) -> Tree:
    """A tree over places in their `kd_order`, for `measure_tree` to fill."""
    n, depth = len(order), _depth(len(order))
    sizes = [LEAF * 4**height for height in range(depth, -1, -1)]
    first = np.concatenate([np.arange(0, sizes[0], size) for size in sizes])
    counts = np.clip(n - first, 0, np.repeat(sizes, 4 ** np.arange(depth + 1)))
    order = np.append(order, order[-1].repeat(-n % LEAF))
    axes = tuple(aligned_zeros((max(2, n_components), len(order)), np.float32))
    nodes = np.zeros((len(first), 6), np.float32)
    return Tree(order, np.column_stack([first, counts]), nodes, axes, int(n_components))


def _depth(n_places: int) -> int:
    return max(1, (((n_places - 1) // LEAF).bit_length() + 1) // 2)


def kd_order(places: NDArray) -> NDArray:
    """Halve the root's slots across their longest side, then the halves, and so down to leaves."""
    n, columns = len(places), np.ascontiguousarray(places.T)
    order, size = np.arange(n), LEAF * 4 ** _depth(n)

    def halve(start: int, stop: int) -> None:
        whole = stop - (stop - start) % size
        for runs in order[start:whole].reshape(-1, size), order[None, whole:stop]:
            if runs.size > size // 2:
                coordinates, which = columns.take(runs, axis=1), np.arange(len(runs))
                longest = coordinates[np.ptp(coordinates, axis=2).argmax(axis=0), which]
                runs[:] = runs.take(longest.argpartition(size // 2) + size * which[:, None])

    while size > LEAF:
        parallel_ranges(halve, n, max(size, 2**17))
        size //= 2
    return order


@kernel
def measure_tree(
    places: NDArray, order: NDArray, spans: NDArray, nodes: NDArray, axes: Any, n_components: int
) -> float:
    """Bring the tree up to date with places that have moved. Return a typical leaf's area."""
    for slot in range(len(order)):
        for axis in range(len(axes)):
            axes[axis][slot] = places[np.uint64(order[slot]), axis]
    zero, log_areas = wide(nodes), 0.0
    for node in range(len(nodes)):
        first, count = spans[node, 0], spans[node, 1]
        if count == 0:
            continue
        for axis in range(len(axes)):
            sums = zero
            for offset in range(0, count, lanes(zero)):
                coordinates = load(axes[axis], first + offset, zero)
                sums += where(iota(zero) < count - offset, coordinates, 0)
            nodes[node, axis] = total(sums) / count
        farthest = moment = zero
        for offset in range(0, count, lanes(zero)):
            squares = zero
            for axis in range(len(axes)):
                gap = load(axes[axis], first + offset, zero) - nodes[node, axis]
                squares = fma(gap, gap, squares)
            farthest = maximum(farthest, squares)
            moment += where(iota(zero) < count - offset, squares, 0)
        reach = 1 + largest(farthest) / _ANGLE**2 - _SMOOTH
        nodes[node, MASS], nodes[node, REACH] = count, reach
        # The second-order term of 1 / spread for a round cloud, as seen from the edge of its reach.
        nodes[node, BLUR] = total(moment) / count * ((4 - 4 / reach) / n_components - 1)
        if 4 * node + 1 >= len(nodes):
            log_areas += math.log(reach - 1 + 2 * _SMOOTH)
    return math.exp(log_areas * lanes(zero) / len(order))
