"""The repulsion between all places in the map, by Barnes and Hut's (1986) approximation.

A vector of places walks the tree at once, and takes as a single mass each node that is far from all
of them.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from skunsup._core.parallel.per_thread import empty_per_thread
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline
from skunsup._tsne.tree import CORRECTION, FAR, MASS, Tree

Vectors: TypeAlias = tuple[v.Vector, ...]


def make_queues(tree: Tree, n_threads: int) -> NDArray:
    """For each thread, room for the nodes that a walk has yet to open."""
    return empty_per_thread((n_threads, len(tree.nodes) + 16), np.uint64)


@inline
def repulsion(tree: Tree, x: v.Vector, y: v.Vector, z: v.Vector, queue: NDArray) -> Vectors:
    """sum_j w_ij**2 (y_i - y_j) along each axis, and then sum_j w_ij. A plane ignores z."""
    nodes, axes, zero = tree.nodes, tree.axes, v.wide(tree.nodes)
    sums: Vectors = zero, zero, zero, zero
    queue[0], head, tail = 0, 0, 1
    while head < tail:
        node = np.int64(queue[head])
        head += 1
        if 4 * node + 1 < len(nodes):
            for child in range(4 * node + 1, 4 * node + 5):
                source = nodes[np.uint64(child)]
                offsets = x - source[0], y - source[1], z - source[2]
                inverse_w = _inverse_w(offsets, len(axes))
                is_near = v.bits(inverse_w < source[FAR]) != 0
                queue[np.uint64(tail)] = child  # Kept only if near, and so with no branch.
                tail += is_near
                mass = source[MASS] * np.float32(not is_near)
                sums = _add_mass(sums, offsets, v.maximum(inverse_w - source[CORRECTION], 1), mass)
        else:
            for slot in range(tree.spans[node, 0], tree.spans[node, 0] + tree.spans[node, 1]):
                j = np.uint64(slot)
                offsets = x - axes[0][j], y - axes[1][j], z - axes[-1][j]
                sums = _add_mass(sums, offsets, _inverse_w(offsets, len(axes)), np.float32(1))
    return sums


@inline
def _inverse_w(offsets: Vectors, n_axes: int) -> v.Vector:
    in_plane = v.fma(offsets[0], offsets[0], v.fma(offsets[1], offsets[1], 1.0))
    return v.fma(offsets[2], offsets[2], in_plane) if n_axes == 3 else in_plane


@inline
def _add_mass(sums: Vectors, offsets: Vectors, inverse_w: v.Vector, mass: float) -> Vectors:
    w = v.rough_reciprocal(inverse_w)
    weight = w * mass * w
    return (
        v.fma(weight, offsets[0], sums[0]),
        v.fma(weight, offsets[1], sums[1]),
        v.fma(weight, offsets[2], sums[2]),
        v.fma(w, mass, sums[3]),
    )
