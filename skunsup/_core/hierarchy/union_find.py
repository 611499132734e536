"""Disjoint sets, as a forest in which each root is its own parent."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd.jit import inline


@inline
def find(parents: NDArray, i: int) -> int:
    """The root of i, with path halving. Taking two steps at once leaves a predictable branch."""
    root = parents[np.uint64(parents[np.uint64(i)])]
    while parents[np.uint64(root)] != root:
        parents[root] = parents[parents[root]]
        root = parents[root]
    parents[np.uint64(i)] = root
    return root
