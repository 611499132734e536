"""Disjoint sets, as a forest in which each root is its own parent."""

from numpy.typing import NDArray

from skunsup._core.simd.jit import inline


@inline
def find(parents: NDArray, i: int) -> int:
    """The root of i, with path halving."""
    while parents[i] != i:
        parents[i] = parents[parents[i]]
        i = parents[i]
    return i
