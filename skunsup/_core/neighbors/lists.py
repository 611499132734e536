"""The k nearest that each row has seen so far, as sorted lists.

Vectors shift a list in less time than a heap takes to sift. Of two candidates at one distance, the
one with the lower index is the nearer, so the order in which they are seen does not matter.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline


class Neighbours(NamedTuple):
    """Each row's neighbours, the nearest first. A missing one is row 0, at an infinite distance."""

    indices: NDArray  # (n_rows, k) int32
    distances: NDArray  # (n_rows, k) float64


def empty_lists(n_rows: int, k: int) -> Neighbours:
    """For threads to `clear`, and then to fill."""
    return Neighbours(np.empty((n_rows, k), np.int32), np.empty((n_rows, k)))


@inline
def clear(found: Neighbours, i: int) -> None:
    for rank in range(found.indices.shape[1]):
        found.indices[i, rank], found.distances[i, rank] = 0, np.inf


@inline
def insert(found: Neighbours, i: int, index: int, distance: float) -> None:
    """Put a candidate in row i's list, if it is nearer than the last, which then drops out."""
    indices, distances, hole = found.indices[i], found.distances[i], found.indices.shape[1] - 1
    if distance > distances[hole] or (distance == distances[hole] and index >= indices[hole]):
        return
    doubles, n_nearer = v.wide(distances), 0
    integers = v.convert(doubles, indices)
    while hole and not n_nearer:  # Farther entries move up by one, a vector at a time.
        n = min(hole, v.lanes(doubles))
        first = hole - n
        d, j = v.load_first(distances, first, n, doubles), v.load_first(indices, first, n, integers)
        is_farther = (d > distance) | ((d == distance) & (j > index))
        next_d = v.load_first(distances, first + 1, n, doubles)
        next_j = v.load_first(indices, first + 1, n, integers)
        v.store_first(distances, first + 1, n, v.where(is_farther, d, next_d))
        v.store_first(indices, first + 1, n, v.where(is_farther, j, next_j))
        n_nearer = v.lowest_bit(v.bits(is_farther) | 1 << n)
        hole = first + n_nearer
    indices[hole], distances[hole] = index, distance
