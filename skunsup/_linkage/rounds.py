"""Rounds that merge all reciprocal nearest neighbours at once (Yu et al. 2021, ParChain).

Searches and merges then come in batches, which threads share. Under a reducible linkage a cluster's
nearest neighbour stays its nearest until one of the two merges, and from then on the old cost is a
lower bound.
"""

from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.edges import Advance, Edges, empty_edges
from skunsup._core.simd.jit import kernel

_STALE, _UNSEEN, _EMPTY = -1, -2, -3  # In place of a neighbour.
_SEARCHES_PER_MERGE = 6


class Neighbours(NamedTuple):
    slots: NDArray  # Of each cluster's nearest neighbour,
    costs: NDArray  # and its cost. Where that is not known, a lower bound.
    has_merged: NDArray  # In the last round. Three more entries, for the codes, stay False.


class Budget(NamedTuple):
    """In searches."""

    least: int  # That are worth a round,
    most: int  # and that one round has room for.
    per_merge: float  # That take as long as one merge of the serial chain.


class BatchedClusters(Protocol):
    @property
    def sizes(self) -> NDArray: ...

    def names(self) -> NDArray:
        """A row of each slot's cluster."""

    def budget(self) -> Budget: ...

    def search(self, queries: NDArray) -> tuple[NDArray, NDArray]:
        """Their nearest neighbours and costs or, to put a search off, -1 and a lower bound."""

    def merged(self, pairs: Edges) -> Self:
        """With each first slot emptied into the second. It may drop the emptied slots."""


Holder = TypeVar("Holder", bound=BatchedClusters)


def merge_in_rounds(clusters: Holder, n_merges: int, advance: Advance) -> tuple[Edges, Holder]:
    """Make `n_merges` merges, or fewer if the serial chain would be faster.

    Ties, hubs and chains can leave one merge a round. To search all stale clusters would then be
    cubic, so a round searches a few for each merge of the round before.
    """
    n, budget, done = len(clusters.sizes), clusters.budget(), 0
    known = Neighbours(np.full(n, _UNSEEN), np.zeros(n), np.zeros(n + 3, bool))
    merges, pairs, scratch = empty_edges(n_merges), empty_edges(n_merges), np.empty(n + 1, np.int64)
    n_searches, credit = budget.most, 3.0 * budget.most + n_merges
    while done < n_merges and credit > 0:
        queries = _most_urgent(known, n_searches, scratch)
        searched = _search(clusters, known, queries)
        count, n_put_off = _take_pairs(
            known, searched, clusters.sizes, clusters.names(), pairs, merges, done
        )
        clusters = clusters.merged(pairs.take(slice(count)))
        if len(clusters.sizes) < len(known.slots):
            known = _without_empty_slots(known)

        done, budget = done + count, clusters.budget()
        n_searches = min(max(budget.least, _SEARCHES_PER_MERGE * count) + n_put_off, budget.most)
        overhead = 32 + len(known.slots) // 64  # Of a round, in searches.
        credit += (budget.per_merge * count if count else 0) - len(queries) - overhead
        advance(count)
    return merges.take(slice(done)), clusters


def _most_urgent(known: Neighbours, count: int, scratch: NDArray) -> NDArray:
    """Up to so many slots to search. Those with high bounds would only have to search again."""
    queries = scratch[: _list_unknown(known, count, scratch)]
    if len(queries) <= count:
        return queries
    # The cheapest known pair waits for the tip of a chain, whose search leads towards a merge.
    tip = known.slots[np.where(known.slots < 0, np.inf, known.costs).argmin()]
    keys = np.where(queries == tip, -np.inf, known.costs[queries])
    return np.sort(queries[np.argpartition(keys, count)[:count]])


@kernel
def _list_unknown(known: Neighbours, count: int, queries: NDArray) -> int:
    """List all the stale slots, and then unseen ones until there are `count`."""
    (slots, _, has_merged), n_listed, n_unseen = known, 0, 0
    for a in range(len(slots)):  # Arithmetic takes the place of branches, which would mispredict.
        b = slots[a]
        b = slots[a] = b + has_merged[np.uint64(b + (b < 0) * len(has_merged))] * (_STALE - b)
        queries[np.uint64(n_listed)] = a
        n_listed, n_unseen = n_listed + (b == _STALE), n_unseen + (b == _UNSEEN)
    for a in range(len(slots)):
        has_merged[a] = False
    stop, a = min(count, n_listed + n_unseen), 0
    while n_listed < stop:
        queries[np.uint64(n_listed)] = a
        n_listed, a = n_listed + (slots[np.uint64(a)] == _UNSEEN), a + 1
    return n_listed


def _search(clusters: BatchedClusters, known: Neighbours, queries: NDArray) -> Edges:
    if len(queries):
        return Edges(queries, *clusters.search(queries))
    slots = np.flatnonzero(known.slots >= 0)  # Rounding has left a cycle, so look at them all.
    return Edges(slots, known.slots[slots], known.costs[slots])


@kernel
def _take_pairs(
    known: Neighbours,
    searched: Edges,
    sizes: NDArray,
    names: NDArray,
    pairs: Edges,
    merges: Edges,
    done: int,
) -> tuple[int, int]:
    """Record the searches, and find disjoint pairs in which neither has a nearer neighbour.

    Their slots go to `pairs`, the smaller cluster first, and their names follow the `done` merges.
    Return how many there are, and how many searches were put off.
    """
    (slots, costs, has_merged), count, n_put_off = known, 0, 0
    for k, a in enumerate(searched.first):
        slots[np.uint64(a)], costs[np.uint64(a)] = searched.second[k], searched.costs[k]
        n_put_off += searched.second[k] < 0
    for a in searched.first:  # A new pair has at least one cluster that was just searched.
        b, cost = slots[np.uint64(a)], costs[np.uint64(a)]
        other = np.uint64(max(b, 0))
        is_free = (b >= 0) & ~has_merged[other] & (done + count < len(merges.costs))
        # The cost from b to a can differ in its last bit.
        if is_free & ((cost <= costs[other]) | (slots[other] == a)):
            small = a + (sizes[a] > sizes[b]) * (b - a)
            large, at = a + b - small, done + count
            pairs.first[count], pairs.second[count], pairs.costs[count] = small, large, cost
            merges.first[at], merges.second[at], merges.costs[at] = names[small], names[large], cost
            slots[small], slots[large], costs[large] = _EMPTY, _STALE, cost
            has_merged[a] = has_merged[b] = True
            count += 1
        elif is_free & (slots[other] == _UNSEEN):
            slots[b] = _STALE  # Now that a waits for it, it goes before the other unseen ones.
    return count, n_put_off


def _without_empty_slots(known: Neighbours) -> Neighbours:
    """In the same memory."""
    n = _drop_empty_slots(known, np.empty(len(known.slots) + 3, np.int64))
    return Neighbours(known.slots[:n], known.costs[:n], np.zeros(n + 3, bool))


@kernel
def _drop_empty_slots(known: Neighbours, new_slots: NDArray) -> int:
    """`new_slots` is scratch. Slot a's entry is at a + 3, after those of the codes."""
    (slots, costs, has_merged), count = known, 0
    new_slots[0], new_slots[1], new_slots[2] = _EMPTY, _UNSEEN, _STALE
    for a in range(len(slots)):
        new_slots[a + 3] = count + has_merged[a] * (_STALE - count)
        count += slots[a] != _EMPTY
    count = 0
    for a in range(len(slots)):
        b, at = slots[a], np.uint64(count)
        slots[at], costs[at] = new_slots[np.uint64(b + 3)], costs[a]
        count += b != _EMPTY
    return count
