"""The merges that each row's few nearest rows decide, before any matrix is filled.

Each cluster a has a sorted list of candidates, with lower bounds on their costs, and a radius.
Under a reducible linkage, whatever else merges,

    cost(a, b) >= min(radius[a], the least bound of a candidate in b).

A cluster whose nearest neighbour lies beyond its radius waits for the matrix. About a third as many
clusters as rows are left, and their matrix has a ninth of the entries.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.edges import Advance, Edges, concatenate_edges
from skunsup._core.metrics.pairs import Measured, Pairs
from skunsup._core.neighbors.lists import Neighbours, insert
from skunsup._core.neighbors.search import nearest_others
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of, zeros_per_thread
from skunsup._core.parallel.planner import SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline
from skunsup._linkage.dense_filling import Groups, Measure
from skunsup._linkage.linkages import COMPLETE, lance_williams, share

_LENGTH = 32  # Of a list.
_MOST_COLUMNS = 160
_FEWEST_MERGES = 1 / 1024  # Of the rows, in a round that is worth another.


class Members(NamedTuple):
    """Each cluster is a linked list of rows, which starts at its slot."""

    linkage: int
    measure: Measure
    sizes: NDArray
    slots: NDArray  # Per row: its cluster,
    following: NDArray  # the next member, or -1,
    shares: NDArray  # and its weight in the cluster's averages.


class Lists(NamedTuple):
    candidates: Neighbours
    radii: NDArray
    nearest: NDArray  # A slot's own number, if it is empty or its list cannot tell.
    costs: NDArray


def repays_lists(pairs: Pairs) -> bool:
    """The search looks at the pairs once more, which in many columns costs more than it saves."""
    if not isinstance(pairs, Measured) or not pairs.is_dense_sum or pairs.n_rows <= _LENGTH:
        return False
    return pairs.points.rows.shape[1] <= _MOST_COLUMNS // (1 if pairs.has_coordinates else 4)


def merge_neighbours(
    linkage: int, pairs: Measured, measure: Measure, counts: NDArray, advance: Advance
) -> tuple[Edges, Groups, NDArray]:
    """For complete, average and weighted linkage. Return the clusters left, and their sizes."""
    n, candidates = pairs.n_rows, nearest_others(pairs.points, _LENGTH)
    if pairs.is_squared and not measure.takes_root:
        np.square(candidates.distances, out=candidates.distances)
    rows, parts = np.arange(n), list[Edges]()
    members = Members(linkage, measure, counts.copy(), rows.copy(), np.full(n, -1), np.ones(n))
    lists = Lists(candidates, candidates.distances[:, -1].copy(), rows.copy(), np.empty(n))
    queries, nearest = rows, lists.nearest
    search_cost = 400 * SCALAR + STREAMED * 16 * measure.X.shape[1]
    while True:
        _search(plan(len(queries), search_cost), members, lists, queries)
        first = np.flatnonzero((rows < nearest) & (nearest[nearest] == rows))
        if len(first) <= _FEWEST_MERGES * n:
            return concatenate_edges(parts), *_largest_first(members)
        parts.append(merges := Edges(first, nearest[first], lists.costs[first]))
        queries = _merge(members, lists, merges)
        advance(len(first))


def _merge(members: Members, lists: Lists, merges: Edges) -> NDArray:
    """Return the slots that must search again."""
    (first, second, _), n = merges, len(members.sizes)
    sizes = np.stack([members.sizes[first], members.sizes[second]], axis=1)
    _join_members(plan(len(first), 40 * SCALAR), members, merges)
    tasks = plan(len(first), 20 * SCALAR * _LENGTH)
    shape = n_threads_for(tasks), 2 * _LENGTH + 1
    scratch = (
        zeros_per_thread((shape[0], n), np.int8),
        empty_per_thread(shape, np.int64),
        empty_per_thread((*shape, 2), float),
    )
    _join_lists(tasks, members, lists, merges, sizes, *scratch)
    has_merged = np.zeros(n, bool)
    has_merged[first] = has_merged[second] = True
    is_stale = has_merged[lists.nearest]
    is_stale[first], lists.nearest[first] = False, first
    return np.flatnonzero(is_stale)


def _largest_first(members: Members) -> tuple[Groups, NDArray]:
    n = len(members.slots)
    lengths = np.bincount(members.slots, minlength=n)
    rows = np.sort(((n - lengths[members.slots]) * n + members.slots) * n + np.arange(n)) % n
    starts = np.flatnonzero(np.diff(members.slots[rows], prepend=-1, append=-1))
    sizes = members.sizes[members.slots[rows[starts[:-1]]]]
    return Groups(starts, rows, members.shares[rows]), sizes


@inline
def _cost(members: Members, a: int, b: int) -> float:
    """The same to the bit in either order."""
    measure, total, i = members.measure, 0.0, min(a, b)
    while i >= 0:
        j = max(a, b)
        while j >= 0:
            sums, n = v.splat(measure.X, 0.0), measure.X.shape[1]
            for k in range(0, n, v.lanes(sums)):
                x = v.load_first(measure.X, (i, k), n - k)
                gap = x - v.load_first(measure.X, (j, k), n - k)
                sums = sums + abs(gap) if measure.is_absolute else v.fma(gap, gap, sums)
            cost = np.sqrt(v.total(sums)) if measure.takes_root else v.total(sums) * measure.factor
            if members.linkage == COMPLETE:
                total = max(total, cost)
            else:
                total += members.shares[i] * members.shares[j] * cost
            j = members.following[j]
        i = members.following[i]
    return total


@parallel_kernel
def _search(
    start: int, stop: int, thread: int, members: Members, lists: Lists, queries: NDArray
) -> None:
    """Measure the first candidate and move it to its place, until the first is the nearest."""
    for a in queries[start:stop]:
        candidates, bounds = lists.candidates.indices[a], lists.candidates.distances[a]
        nearest, best = a, np.inf
        while bounds[0] < best and bounds[0] <= lists.radii[a]:
            b, k = members.slots[candidates[0]], 0
            cost = np.inf if b == a else best if b == nearest else _cost(members, a, b)
            while k + 1 < _LENGTH and bounds[k + 1] < cost:
                candidates[k], bounds[k], k = candidates[k + 1], bounds[k + 1], k + 1
            candidates[k], bounds[k] = b, cost
            if cost < best:
                nearest, best = b, cost
        lists.nearest[a], lists.costs[a] = nearest if best <= lists.radii[a] else a, best


@parallel_kernel
def _join_members(start: int, stop: int, thread: int, members: Members, merges: Edges) -> None:
    sizes, following = members.sizes, members.following
    for k in range(start, stop):
        a, b = merges.first[k], merges.second[k]
        p, last = share(members.linkage, sizes[a], sizes[b]), b
        for part, weight in ((b, share(members.linkage, sizes[b], sizes[a])), (a, p)):
            following[last], i = a if part == a else following[last], part
            while i >= 0:
                members.slots[i], members.shares[i] = b, members.shares[i] * weight
                last, i = i, following[i]
        sizes[a], sizes[b] = 0.0, sizes[a] + sizes[b]


@parallel_kernel
def _join_lists(
    start: int,
    stop: int,
    thread: int,
    members: Members,
    lists: Lists,
    merges: Edges,
    sizes: NDArray,
    all_places: NDArray,
    all_clusters: NDArray,
    all_bounds: NDArray,
) -> None:
    """The bounds from both parts combine as their costs would, so nothing is measured.

    `places` has each listed cluster's row in `clusters` and `bounds`, and otherwise 0.
    """
    places, clusters, bounds = slot_of((all_places, all_clusters, all_bounds), thread)
    indices, distances = lists.candidates
    for m in range(start, stop):
        a, b, count = merges.first[m], merges.second[m], 0
        clusters[0], bounds[0, 0], bounds[0, 1] = b, lists.radii[a], lists.radii[b]
        for side, part in enumerate((a, b)):
            for k in range(_LENGTH):
                c = members.slots[indices[part, k]]
                if c != b and distances[part, k] < bounds[0, side]:
                    if places[c] == 0:
                        count += 1
                        places[c], clusters[count] = count, c
                        bounds[count, 0], bounds[count, 1] = bounds[0, 0], bounds[0, 1]
                    bounds[places[c], side] = min(bounds[places[c], side], distances[part, k])
                distances[part, k] = np.inf
        for k in range(count + 1):
            places[clusters[k]], to_a, to_b = 0, bounds[k, 0], bounds[k, 1]
            bound = lance_williams(members.linkage, to_a, to_b, 0.0, sizes[m, 0], sizes[m, 1], 1.0)
            if k == 0:
                lists.radii[b] = bound
            elif bound < lists.radii[b]:
                insert(lists.candidates, b, clusters[k], bound)
        lists.radii[b] = min(lists.radii[b], distances[b, -1])
