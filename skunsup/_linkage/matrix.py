"""Clusters held as a square matrix of costs.

Writing a column would miss the cache at every entry. So a merge writes one row, and each other row
fetches, when it is next read, only the entries of those newer clusters that still exist.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.jit import inline
from skunsup._core.vectors import (
    bits,
    lanes,
    load,
    load_first,
    lowest_bit,
    minimum,
    smallest,
    splat,
    store_first,
    wide,
)
from skunsup._linkage.clusters import focus
from skunsup._linkage.linkages import lance_williams


class Matrix(NamedTuple):
    """Times are counted in merges."""

    linkage: int
    costs: NDArray  # Infinite on the diagonal and in the columns of emptied slots.
    sizes: NDArray
    emptied: NDArray  # The slot that each merge emptied.
    unions: NDArray  # The slots that hold more than they began with, oldest first.
    made: NDArray  # Per slot, when it last grew,
    updated: NDArray  # and when its row was last brought up to date.
    counts: NDArray  # Of merges and of unions.

    def search_operations(self) -> int:
        return 2 * len(self.sizes)

    def focus(self, a: int) -> None:
        row, then, now = self.costs[a], self.updated[a], self.counts[0]
        for slot in self.emptied[then:now]:
            row[slot] = np.inf
        for union in self.unions[: self.counts[1]][::-1]:
            if self.made[union] <= then:
                break
            row[union] = self.costs[union, np.uint64(a)]
        self.updated[a] = now

    def cost_between(self, a: int, b: int) -> float:
        return self.costs[a, b]

    def nearest(self, a: int) -> Any:
        focus(self, a)
        cost = lowest(self.costs[a])
        return position_of(self.costs[a], cost), cost

    def merge(self, a: int, b: int, cost: float) -> None:
        for slot in (a, b):
            focus(self, slot)
        n, size_a, size_b = len(self.sizes), self.sizes[a], self.sizes[b]
        row_a, row_b = self.costs[a], self.costs[b]
        for j in range(0, n, lanes(row_a)):
            to_a, to_b = load_first(row_a, j, n - j), load_first(row_b, j, n - j)
            sizes = load_first(self.sizes, j, n - j)
            to_both = lance_williams(self.linkage, to_a, to_b, cost, size_a, size_b, sizes)
            store_first(row_b, j, n - j, to_both)
        row_b[a] = row_b[b] = np.inf
        self.sizes[a], self.sizes[b] = 0.0, size_a + size_b
        now, n_unions = self.counts[0] + 1, 0
        for union in self.unions[: self.counts[1]]:
            self.unions[n_unions] = union
            n_unions += (np.int64(union) != a) & (np.int64(union) != b)
        self.emptied[now - 1], self.unions[n_unions] = a, b
        self.made[b] = self.updated[b] = self.counts[0] = now
        self.counts[1] = n_unions + 1


def hold_matrix(linkage: int, costs: NDArray, sizes: NDArray) -> Matrix:
    """It takes over `costs` and `sizes`."""
    np.fill_diagonal(costs, np.inf)
    emptied, unions = np.empty((2, len(sizes)), np.uint64)
    made, updated = np.zeros((2, len(sizes)), np.int64)
    return Matrix(linkage, costs, sizes, emptied, unions, made, updated, np.zeros(2, np.int64))


@inline
def lowest(values: NDArray) -> float:
    least = splat(wide(wide(values)), np.inf)
    whole = len(values) & -lanes(least)
    for j in range(0, whole, lanes(least)):
        least = minimum(load(values, j, least), least)
    result = smallest(least)
    for j in range(whole, len(values)):
        result = values[j] if values[j] < result else result
    return result


@inline
def position_of(values: NDArray, value: float) -> int:
    """The first position that holds `value`, or at least the length if none does."""
    n, like = len(values), wide(values)
    for j in range(0, n, lanes(like)):
        equal = bits(load_first(values, j, n - j, like) == value)
        if equal:
            return j + lowest_bit(equal)
    return n
