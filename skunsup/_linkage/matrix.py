"""Clusters held as a matrix of costs.

Writing a column would miss the cache at every entry. So a merge writes one row, and each other row
fetches, when it is next read, only the entries of those newer clusters that still exist.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd.jit import inline
from skunsup._core.simd.vectors import (
    iota,
    lanes,
    load,
    load_first,
    prefetch,
    smallest,
    splat,
    store_first,
    where,
    wide,
)
from skunsup._linkage.clusters import focus
from skunsup._linkage.linkages import lance_williams

ABSENT = -1
_AHEAD = 48  # Entries of a column that are on their way from memory.


class Matrix(NamedTuple):
    """Times are counted in merges."""

    linkage: int
    costs: NDArray  # Infinite on the diagonal. The columns of emptied slots mean nothing.
    sizes: NDArray
    homes: NDArray  # Per slot, its row of `costs`, or ABSENT.
    unions: NDArray  # The slots that hold more than they began with, oldest first.
    made: NDArray  # Per slot, when it last grew,
    updated: NDArray  # and when its row was last brought up to date.
    counts: NDArray  # Of merges and of unions.

    def search_operations(self) -> int:
        return 2 * len(self.sizes)

    def is_ready(self, a: int) -> bool:
        return self.homes[a] != ABSENT

    def focus(self, a: int) -> None:
        row, then, now = self.costs[self.homes[a]], self.updated[a], self.counts[0]
        for k in range(self.counts[1] - 1, -1, -1):
            union, later = self.unions[np.uint64(k)], self.unions[np.uint64(max(k - _AHEAD, 0))]
            if self.made[union] <= then:
                break
            prefetch(self.costs, (self.homes[later], a))
            row[union] = self.costs[np.uint64(self.homes[union]), np.uint64(a)]
        self.updated[a] = now

    def cost_between(self, a: int, b: int) -> float:
        return self.costs[self.homes[a], b]

    def nearest(self, a: int) -> Any:
        focus(self, a)
        row, sizes, like = self.costs[self.homes[a]], self.sizes, wide(wide(self.sizes))
        least, slots, whole = splat(like, np.inf), like, len(row) & -lanes(like)
        for j in range(0, whole, lanes(like)):
            least, slots = _keep_lower(least, slots, load(row, j, like), load(sizes, j, like), j)
        left = len(row) - whole
        tail, tail_sizes = load_first(row, whole, left, like), load_first(sizes, whole, left, like)
        least, slots = _keep_lower(least, slots, tail, tail_sizes, whole)
        cost = smallest(least)
        return int(smallest(where(least == cost, slots, np.inf))), cost

    def merge(self, a: int, b: int, cost: float) -> None:
        for slot in (a, b):
            focus(self, slot)
        n, size_a, size_b = len(self.sizes), self.sizes[a], self.sizes[b]
        row_a, row_b = self.costs[self.homes[a]], self.costs[self.homes[b]]
        for j in range(0, n, lanes(row_a)):
            to_a, to_b = load_first(row_a, j, n - j), load_first(row_b, j, n - j)
            sizes = load_first(self.sizes, j, n - j)
            to_both = lance_williams(self.linkage, to_a, to_b, cost, size_a, size_b, sizes)
            store_first(row_b, j, n - j, to_both)
        row_b[b] = np.inf
        self.sizes[a], self.sizes[b] = 0.0, size_a + size_b
        now, n_unions = self.counts[0] + 1, 0
        for union in self.unions[: self.counts[1]]:
            self.unions[n_unions] = union
            n_unions += (np.int64(union) != a) & (np.int64(union) != b)
        self.unions[n_unions] = b
        self.made[b] = self.updated[b] = self.counts[0] = now
        self.counts[1] = n_unions + 1


def hold_matrix(
    linkage: int, costs: NDArray, sizes: NDArray, homes: NDArray | None = None
) -> Matrix:
    """It takes over its arrays. Without `homes`, `costs` is the whole square."""
    if homes is None:
        homes = np.arange(len(sizes))
        np.fill_diagonal(costs, np.inf)
    unions = np.empty(len(sizes), np.uint64)
    made, updated = np.zeros((2, len(sizes)), np.int64)
    counts = np.zeros(2, np.int64)
    return Matrix(linkage, costs, sizes, homes, unions, made, updated, counts)


@inline
def _keep_lower(least: Any, slots: Any, costs: Any, sizes: Any, start: int) -> Any:
    lower = (costs < least) & (sizes > 0)
    return where(lower, costs, least), where(lower, iota(slots) + start, slots)
