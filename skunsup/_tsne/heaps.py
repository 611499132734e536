"""The k nearest that each row has seen so far, as a heap with the farthest first."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, entry, span
from skunsup._core.parallel.threads import parallel_ranges
from skunsup._core.simd.jit import inline, kernel


class Neighbours(NamedTuple):
    """Each row's neighbours. One that is missing is at an infinite distance."""

    indices: NDArray  # (n_rows, k) int32
    distances: NDArray  # (n_rows, k) float64

    def part(self, start: int, stop: int) -> "Neighbours":
        return Neighbours(self.indices[start:stop], self.distances[start:stop])


def no_neighbours(n_rows: int, k: int) -> Neighbours:
    return Neighbours(np.zeros((n_rows, k), np.int32), np.full((n_rows, k), np.inf))


def sort_by_index(found: Neighbours) -> None:
    """In place. Sums over the neighbours then round alike, however they were found."""

    def sort(start: int, stop: int) -> None:
        k = found.indices.shape[1]
        order = found.indices[start:stop].argsort() + k * np.arange(stop - start)[:, None]
        for values in found.part(start, stop):
            values[:] = values.take(order)

    parallel_ranges(sort, len(found.indices), 1024)


def scrambled(n: int) -> NDArray:
    """An order for candidates. In a sorted table, each would be nearer than the one before."""
    return np.random.default_rng(0).permutation(n)


@kernel
def offer(block: Block, candidates: NDArray, own: NDArray, found: Neighbours) -> None:
    """Column j of the block holds distances to `candidates[j]`. Row i skips `own[i]`."""
    for i in range(block.shape[0]):
        start, stop = span(block, i)
        for position in range(start, stop):
            j, distance = entry(block, i, position)
            if distance < found.distances[i, 0] and candidates[j] != own[i]:
                replace_farthest(found, i, candidates[j], max(distance, 0.0))


@inline
def replace_farthest(found: Neighbours, i: int, candidate: int, distance: float) -> None:
    indices, distances = found.indices[i], found.distances[i]
    one, hole, last = np.uint64(1), np.uint64(0), np.uint64(len(distances) - 1)
    while hole + hole < last:
        child = hole + hole + one
        child += np.uint64(distances[min(child + one, last)] > distances[child])
        if distances[child] <= distance:
            break
        indices[hole], distances[hole] = indices[child], distances[child]
        hole = child
    indices[hole], distances[hole] = candidate, distance
