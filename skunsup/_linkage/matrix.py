"""Clusters held as a matrix of costs.

Writing a column would miss the cache at every entry. So a merge writes one row, and each other row
fetches, when it is next read, only the entries of those newer clusters that still exist.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.jit import inline
from skunsup._core.threads import parallel_ranges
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
from skunsup._linkage.linkages import COMPLETE, GEOMETRIC, LINKAGES, SINGLE, lance_williams
from skunsup._linkage.memory import check_room
from skunsup._linkage.pairs import Pairs

ABSENT = -1


class Matrix(NamedTuple):
    """Times are counted in merges."""

    linkage: int
    costs: NDArray  # Infinite on the diagonal and in the columns of emptied slots.
    sizes: NDArray
    homes: NDArray  # Per slot, its row of `costs`, or ABSENT.
    emptied: NDArray  # The slot that each merge emptied.
    unions: NDArray  # The slots that hold more than they began with, oldest first.
    made: NDArray  # Per slot, when it last grew,
    updated: NDArray  # and when its row was last brought up to date.
    counts: NDArray  # Of merges, of unions, and of the merges whose emptied columns are gone.

    def search_operations(self) -> int:
        return 2 * len(self.sizes)

    def is_ready(self, a: int) -> bool:
        return self.homes[a] != ABSENT

    def focus(self, a: int) -> None:
        row, then, now = self.costs[self.homes[a]], self.updated[a], self.counts[0]
        for slot in self.emptied[max(then, self.counts[2]) : now]:
            row[slot] = np.inf
        for union in self.unions[: self.counts[1]][::-1]:
            if self.made[union] <= then:
                break
            row[union] = self.costs[np.uint64(self.homes[union]), np.uint64(a)]
        self.updated[a] = now

    def cost_between(self, a: int, b: int) -> float:
        return self.costs[self.homes[a], b]

    def nearest(self, a: int) -> Any:
        focus(self, a)
        row = self.costs[self.homes[a]]
        cost = _lowest(row)
        return _position_of(row, cost), cost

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
        row_b[a] = row_b[b] = np.inf
        self.sizes[a], self.sizes[b] = 0.0, size_a + size_b
        now, n_unions = self.counts[0] + 1, 0
        for union in self.unions[: self.counts[1]]:
            self.unions[n_unions] = union
            n_unions += (np.int64(union) != a) & (np.int64(union) != b)
        self.emptied[now - 1], self.unions[n_unions] = a, b
        self.made[b] = self.updated[b] = self.counts[0] = now
        self.counts[1] = n_unions + 1


def hold_matrix(
    linkage: int, costs: NDArray, sizes: NDArray, homes: NDArray | None = None
) -> Matrix:
    """It takes over its arrays. Without `homes`, `costs` is the whole square."""
    if homes is None:
        homes = np.arange(len(sizes))
        np.fill_diagonal(costs, np.inf)
    emptied, unions = np.empty((2, len(sizes)), np.uint64)
    made, updated = np.zeros((2, len(sizes)), np.int64)
    counts = np.zeros(3, np.int64)
    return Matrix(linkage, costs, sizes, homes, emptied, unions, made, updated, counts)


def whole_matrix(linkage: int, pairs: Pairs) -> Matrix:
    n, size = pairs.n_rows, pairs.tile
    check_entries(linkage, n, n**2)
    rows, costs = np.arange(n), np.empty((n, n))
    targets = [pairs.targets(rows[start : start + size]) for start in range(0, n, size)]

    def task(start: int, stop: int) -> None:
        sources = pairs.sources(rows[start:stop])
        for column in range(start, n, size):
            block = measure(linkage, pairs, sources, targets[column // size])
            costs[start:stop, column : column + size] = block
            if column > start:
                costs[column : column + size, start:stop] = block.T

    parallel_ranges(task, n, size)
    return hold_matrix(linkage, costs, np.ones(n))


def check_entries(linkage: int, n_rows: int, n_entries: int) -> None:
    check_room(8 * n_entries, f"{LINKAGES[linkage].capitalize()} linkage of {n_rows:,} rows")


def holds_squares(linkage: int, pairs: Pairs) -> bool:
    """A root changes no minimum or maximum, so those can leave it to the end."""
    return linkage in GEOMETRIC or (linkage in (SINGLE, COMPLETE) and pairs.is_squared)


def measure(linkage: int, pairs: Pairs, sources: Any, targets: Any) -> NDArray:
    """One block of costs between single rows."""
    block = pairs.block(sources, targets)
    if holds_squares(linkage, pairs) == pairs.is_squared:
        return block
    return (np.sqrt if pairs.is_squared else np.square)(block, out=block)


@inline
def _lowest(values: NDArray) -> float:
    least = splat(wide(wide(values)), np.inf)
    whole = len(values) & -lanes(least)
    for j in range(0, whole, lanes(least)):
        least = minimum(load(values, j, least), least)
    result = smallest(least)
    for j in range(whole, len(values)):
        result = values[j] if values[j] < result else result
    return result


@inline
def _position_of(values: NDArray, value: float) -> int:
    """The first position that holds `value`."""
    n, like = len(values), wide(values)
    for j in range(0, n, lanes(like)):
        equal = bits(load_first(values, j, n - j, like) == value)
        if equal:
            return j + lowest_bit(equal)
    return n
