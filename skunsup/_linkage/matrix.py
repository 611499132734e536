"""Clusters held as a matrix of costs.

Writing a column would miss the cache at every entry. So a merge writes one row, and each other row
fetches, when it is next read, only the entries of those newer unions that still exist.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.edges import Edges
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.emitter import Vector
from skunsup._core.simd.jit import inline, kernel
from skunsup._linkage.clusters import nearest, refresh
from skunsup._linkage.linkages import lance_williams

ABSENT = -1
N_MERGES, N_UNIONS = range(2)
_PREFETCHED = 48  # Entries of a column that are on their way from memory.


class Matrix(NamedTuple):
    """A *union* is a cluster that a merge has made. Times are counted in merges."""

    linkage: int
    costs: NDArray  # Infinite on the diagonal. The columns of emptied slots mean nothing.
    sizes: NDArray
    row_of: NDArray  # Per slot, its row of `costs`, or ABSENT.
    unions: NDArray  # Their slots, oldest first.
    merged_at: NDArray  # Per slot, when it last grew,
    refreshed_at: NDArray  # and when its row was last brought up to date.
    counts: NDArray  # N_MERGES and N_UNIONS

    def search_cost(self) -> float:
        return 3 * STREAMED * len(self.sizes)

    def _refresh_cost(self) -> float:
        return 2 * SCALAR * int(self.counts[N_UNIONS])

    def is_ready(self, a: int) -> bool:
        return self.row_of[a] != ABSENT

    def refresh(self, a: int) -> None:
        row, then = self.costs[self.row_of[a]], self.refreshed_at[a]
        for k in range(self.counts[N_UNIONS] - 1, -1, -1):
            union = self.unions[np.uint64(k)]
            if self.merged_at[union] <= then:
                break
            upcoming = self.unions[np.uint64(max(k - _PREFETCHED, 0))]
            v.prefetch(self.costs, (self.row_of[upcoming], a))
            row[union] = self.costs[np.uint64(self.row_of[union]), np.uint64(a)]
        self.refreshed_at[a] = self.counts[N_MERGES]

    def cost_between(self, a: int, b: int) -> float:
        return self.costs[self.row_of[a], b]

    def nearest(self, a: int) -> tuple[int, float]:
        """The first, in a tie."""
        refresh(self, a)
        row, sizes, like = self.costs[self.row_of[a]], self.sizes, v.wide(v.wide(self.sizes))
        least, slots, whole = v.splat(like, np.inf), like, len(row) & -v.lanes(like)
        for j in range(0, whole, v.lanes(like)):
            costs = v.load(row, j, like)
            least, slots = _keep_lower(least, slots, costs, v.load(sizes, j, like), j)
        left = len(row) - whole
        costs = v.load_first(row, whole, left, like)
        least, slots = _keep_lower(
            least, slots, costs, v.load_first(sizes, whole, left, like), whole
        )
        cost = v.smallest(least)
        return int(v.smallest(v.where(least == cost, slots, np.inf))), cost

    def merge(self, a: int, b: int, cost: float) -> None:
        for slot in (a, b):
            refresh(self, slot)
        _write_union_row(self, a, b, cost)
        n_unions = 0
        for union in self.unions[: self.counts[N_UNIONS]]:
            self.unions[n_unions] = union
            n_unions += (np.int64(union) != a) & (np.int64(union) != b)
        self.counts[N_UNIONS] = n_unions
        _add_union(self, a, b)

    def search(self, queries: NDArray) -> tuple[NDArray, NDArray]:
        found, costs = np.empty(len(queries), np.int64), np.empty(len(queries))
        tasks = plan(len(queries), self.search_cost() + self._refresh_cost())
        _search(tasks, self, queries, found, costs)
        return found, costs

    def merge_pairs(self, pairs: Edges) -> None:
        """As `merge` would, one after another. No row may be read while another is written."""
        slots = np.concatenate([pairs.first, pairs.second])
        _refresh_rows(plan(len(slots), self._refresh_cost()), self, slots)
        tasks = plan(len(pairs.costs), 2 * self.search_cost() + SCALAR * len(slots))
        _write_union_rows(tasks, self, pairs)
        _add_unions(self, pairs)


def hold_matrix(
    linkage: int, costs: NDArray, sizes: NDArray, row_of: NDArray | None = None
) -> Matrix:
    """It takes over its arrays. Without `row_of`, `costs` is the whole square."""
    if row_of is None:
        row_of = np.arange(len(sizes))
        np.fill_diagonal(costs, np.inf)
    unions, times = np.empty(len(sizes), np.uint64), np.zeros((2, len(sizes)), np.int64)
    return Matrix(linkage, costs, sizes, row_of, unions, times[0], times[1], np.zeros(2, np.int64))


@inline
def _keep_lower(
    least: Vector, slots: Vector, costs: Vector, sizes: Vector, start: int
) -> tuple[Vector, Vector]:
    lower = (costs < least) & (sizes > 0)
    return v.where(lower, costs, least), v.where(lower, v.iota(slots) + start, slots)


@inline
def _write_union_row(matrix: Matrix, a: int, b: int, cost: float) -> None:
    n, size_a, size_b = len(matrix.sizes), matrix.sizes[a], matrix.sizes[b]
    row_a, row_b = matrix.costs[matrix.row_of[a]], matrix.costs[matrix.row_of[b]]
    for j in range(0, n, v.lanes(row_a)):
        to_a, to_b = v.load_first(row_a, j, n - j), v.load_first(row_b, j, n - j)
        sizes = v.load_first(matrix.sizes, j, n - j)
        to_both = lance_williams(matrix.linkage, to_a, to_b, cost, size_a, size_b, sizes)
        v.store_first(row_b, j, n - j, to_both)
    row_b[b] = np.inf


@inline
def _add_union(matrix: Matrix, a: int, b: int) -> None:
    matrix.sizes[a], matrix.sizes[b] = 0.0, matrix.sizes[a] + matrix.sizes[b]
    matrix.unions[matrix.counts[N_UNIONS]] = b
    matrix.counts[N_UNIONS] += 1
    matrix.counts[N_MERGES] += 1
    matrix.merged_at[b] = matrix.refreshed_at[b] = matrix.counts[N_MERGES]


@parallel_kernel
def _search(
    start: int,
    stop: int,
    thread: int,
    matrix: Matrix,
    queries: NDArray,
    found: NDArray,
    costs: NDArray,
) -> None:
    for k in range(start, stop):
        found[k], costs[k] = nearest(matrix, queries[k])


@parallel_kernel
def _refresh_rows(start: int, stop: int, thread: int, matrix: Matrix, slots: NDArray) -> None:
    for k in range(start, stop):
        refresh(matrix, slots[k])


@parallel_kernel
def _write_union_rows(start: int, stop: int, thread: int, matrix: Matrix, pairs: Edges) -> None:
    first, second, costs = pairs
    for k in range(start, stop):
        _write_union_row(matrix, first[k], second[k], costs[k])
        row, sizes = matrix.costs[matrix.row_of[second[k]]], matrix.sizes
        size = sizes[first[k]] + sizes[second[k]]
        for earlier in range(k):  # Their rows were written at the same time, and are no help.
            c, d, cost = first[earlier], second[earlier], costs[earlier]
            row[d] = lance_williams(matrix.linkage, row[c], row[d], cost, sizes[c], sizes[d], size)


@kernel
def _add_unions(matrix: Matrix, pairs: Edges) -> None:
    for k in range(len(pairs.costs)):
        matrix.merged_at[pairs.first[k]] = matrix.merged_at[pairs.second[k]] = 0
    n_unions = 0
    for union in matrix.unions[: matrix.counts[N_UNIONS]]:
        matrix.unions[n_unions] = union
        n_unions += matrix.merged_at[union] > 0
    matrix.counts[N_UNIONS] = n_unions
    for k in range(len(pairs.costs)):
        _add_union(matrix, pairs.first[k], pairs.second[k])
