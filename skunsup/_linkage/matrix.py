"""Clusters held as a square matrix of costs.

Writing a column would miss the cache at every entry. So a merge writes one row, and each other row
replays the merges that it has missed when it is next read.
"""

import os
from pathlib import Path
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

_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_USABLE = 0.8  # Of the machine's memory.


class Matrix(NamedTuple):
    linkage: int
    costs: NDArray  # Infinite on the diagonal and in the columns of emptied slots.
    sizes: NDArray
    past_slots: NDArray  # Per merge: a and b.
    past_values: NDArray  # Per merge: its cost, and the sizes of a and b.
    replayed: NDArray  # Per row, how many merges it has seen. Last, how many there have been.

    def search_operations(self) -> int:
        return 2 * len(self.sizes)

    def focus(self, a: int) -> None:
        row, size, slots, values = self.costs[a], self.sizes[a], self.past_slots, self.past_values
        for t in range(np.uint64(self.replayed[a]), np.uint64(self.replayed[-1])):
            i, j = slots[t, 0], slots[t, 1]
            row[j] = lance_williams(
                self.linkage, row[i], row[j], values[t, 0], values[t, 1], values[t, 2], size
            )
            row[i] = np.inf
        self.replayed[a] = self.replayed[-1]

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
        for j in range(0, n, lanes(self.costs)):
            to_a, to_b = (
                load_first(self.costs, (a, j), n - j),
                load_first(self.costs, (b, j), n - j),
            )
            sizes = load_first(self.sizes, j, n - j)
            to_both = lance_williams(self.linkage, to_a, to_b, cost, size_a, size_b, sizes)
            store_first(self.costs, (b, j), n - j, to_both)
        t = self.replayed[-1]
        self.past_slots[t, 0], self.past_slots[t, 1] = a, b
        self.past_values[t, 0], self.past_values[t, 1] = cost, size_a
        self.past_values[t, 2] = size_b
        self.sizes[a], self.sizes[b] = 0.0, size_a + size_b
        self.replayed[b] = self.replayed[-1] = t + 1


def hold_matrix(linkage: int, costs: NDArray, sizes: NDArray) -> Matrix:
    """It takes over `costs` and `sizes`."""
    n = len(sizes)
    np.fill_diagonal(costs, np.inf)
    past = np.empty((n, 2), np.uint64), np.empty((n, 3))
    return Matrix(linkage, costs, sizes, *past, np.zeros(n + 1, np.int64))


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


def check_memory(n_bytes: float, job: str) -> None:
    """Refuse what the system would grant page by page, and then kill the process for."""
    if n_bytes > 1e8 and n_bytes > _USABLE * (limit := memory_limit()):
        raise MemoryError(
            f"{job} needs {n_bytes / 1e9:,.1f} GB of memory, and this machine has "
            f"{limit / 1e9:,.1f} GB. Ward, single, centroid and median linkage of the rows "
            "themselves, and average linkage with metric='cosine', need no distance matrix. "
            "Or summarise the rows with LloydKMeans first, and cluster its centres."
        )


def memory_limit() -> float:
    if not hasattr(os, "sysconf"):  # Windows refuses the allocation itself.
        return np.inf
    texts = [path.read_text().strip() for path in map(Path, _CONTAINER_LIMITS) if path.exists()]
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(text) for text in texts if text.isdigit())])
