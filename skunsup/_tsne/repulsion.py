"""The repulsion between all places in the map, by Barnes and Hut's (1986) approximation.

A whole leaf walks the tree at once, and takes as a single mass each node that is far from all its
places.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd.jit import inline, kernel
from skunsup._core.simd.vectors import (
    bits,
    fma,
    lanes,
    load,
    maximum,
    rough_reciprocal,
    store,
    wide,
)
from skunsup._tsne.tree import BLUR, MASS, REACH, Tree


def repulsion(
    tree: Tree, targets: tuple[NDArray, ...], start: int, stop: int, out: NDArray
) -> None:
    """With w = 1 / (1 + |gap|**2), sum w**2 * gap and w over the tree, for whole leaves of targets.

    The first sums go to the first rows of `out`, and the second to its last.
    """
    queue = np.empty(len(tree.nodes) + 1, np.uint64)
    _repel(tree.spans, tree.nodes, tree.axes, targets, start, stop, queue, out)


@kernel
def _repel(
    spans: NDArray,
    nodes: NDArray,
    axes: Any,
    targets: Any,
    start: int,
    stop: int,
    queue: NDArray,
    out: NDArray,
) -> None:
    zero, solid = wide(nodes), len(axes) == 3
    for slot in range(start, stop, lanes(zero)):
        x, y = load(targets[0], slot, zero), load(targets[1], slot, zero)
        z = load(targets[-1], slot, zero)
        sums = zero, zero, zero, zero
        queue[0], head, tail = 0, 0, 1
        while head < tail:
            node = np.int64(queue[head])
            head += 1
            if 4 * node + 1 < len(nodes):
                for child in range(4 * node + 1, 4 * node + 5):
                    source = nodes[np.uint64(child)]
                    gaps = x - source[0], y - source[1], z - source[2]
                    spread = _spread(gaps, solid)
                    near = bits(spread < source[REACH]) != 0
                    queue[np.uint64(tail)] = child  # Kept only if near, and so with no branch.
                    tail += near
                    mass = source[MASS] * np.float32(not near)
                    sums = _add_source(sums, gaps, maximum(spread - source[BLUR], 1), mass)
            else:
                for other in range(spans[node, 0], spans[node, 0] + spans[node, 1]):
                    j = np.uint64(other)
                    gaps = x - axes[0][j], y - axes[1][j], z - axes[-1][j]
                    sums = _add_source(sums, gaps, _spread(gaps, solid), np.float32(1))
        store(out, (0, slot), sums[0])
        store(out, (1, slot), sums[1])
        if solid:
            store(out, (2, slot), sums[2])
        store(out, (len(axes), slot), sums[3])


@inline
def _spread(gaps: Any, solid: bool) -> Any:
    flat = fma(gaps[0], gaps[0], fma(gaps[1], gaps[1], 1.0))
    return fma(gaps[2], gaps[2], flat) if solid else flat


@inline
def _add_source(sums: Any, gaps: Any, spread: Any, mass: Any) -> Any:
    w = rough_reciprocal(spread)
    push = w * mass * w
    return (
        fma(push, gaps[0], sums[0]),
        fma(push, gaps[1], sums[1]),
        fma(push, gaps[2], sums[2]),
        fma(w, mass, sums[3]),
    )
