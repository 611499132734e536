"""The k nearest that each row has seen so far, as a max-heap.

Of two candidates at one distance, the one with the lower index is the nearer. So the result does
not depend on the order in which they are seen.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd.jit import inline


class Neighbours(NamedTuple):
    """Each row's neighbours, the nearest first. A missing one is row 0, at an infinite distance."""

    indices: NDArray  # (n_rows, k) int32
    distances: NDArray  # (n_rows, k) float64


def empty_heaps(n_rows: int, k: int) -> Neighbours:
    """Each row needs `clear_heap`."""
    return Neighbours(np.empty((n_rows, k), np.int32), np.empty((n_rows, k)))


@inline
def clear_heap(heaps: Neighbours, i: int) -> None:
    for slot in range(heaps.indices.shape[1]):
        heaps.indices[i, slot], heaps.distances[i, slot] = 0, np.inf


@inline
def push(heaps: Neighbours, i: int, index: int, distance: float) -> None:
    """Let a candidate replace row i's farthest neighbour, if it is nearer."""
    if _is_farther(heaps.distances[i, 0], heaps.indices[i, 0], distance, index):
        _sift_down(heaps, i, heaps.indices.shape[1], np.int32(index), distance)


@inline
def sort_heap(heaps: Neighbours, i: int) -> None:
    """Heapsort row i, the nearest first."""
    indices, distances = heaps.indices[i], heaps.distances[i]
    for last in range(len(indices) - 1, 0, -1):
        index, distance = indices[last], distances[last]
        indices[last], distances[last] = indices[0], distances[0]
        _sift_down(heaps, i, last, index, distance)


@inline
def _is_farther(distance: float, index: int, other_distance: float, other_index: int) -> bool:
    return (distance > other_distance) | ((distance == other_distance) & (index > other_index))


@inline
def _sift_down(heaps: Neighbours, i: int, size: int, index: int, distance: float) -> None:
    """Replace the root. Unsigned positions skip numba's wraparound."""
    indices, distances = heaps.indices[i], heaps.distances[i]
    one, hole, last = np.uint64(1), np.uint64(0), np.uint64(size - 1)
    while hole + hole < last:
        child = hole + hole + one
        right = min(child + one, last)
        child += np.uint64(
            _is_farther(distances[right], indices[right], distances[child], indices[child])
        )
        if not _is_farther(distances[child], indices[child], distance, index):
            break
        indices[hole], distances[hole] = indices[child], distances[child]
        hole = child
    indices[hole], distances[hole] = index, distance
