"""Rounds that merge all reciprocal nearest neighbours at once (Yu et al. 2021, ParChain).

Searches and merges then come in batches, which threads share. Under a reducible linkage a cluster's
nearest neighbour stays its nearest until one of the two merges, and from then on the old cost is a
lower bound.
"""

from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.edges import Advance, Edges, concatenate_edges, empty_edges
from skunsup._core.simd.jit import kernel

_STALE, _UNSEEN, _EMPTY = -1, -2, -3  # In place of a neighbour.
_NEVER = np.finfo(np.float64).max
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
    n, budget, parts = len(clusters.sizes), clusters.budget(), []
    known = Neighbours(np.full(n, _UNSEEN), np.zeros(n), np.zeros(n + 3, bool))
    n_searches, credit = budget.most, 3.0 * budget.most + n_merges
    while n_merges and credit > 0:
        queries = _most_urgent(known, n_searches)
        found, costs = clusters.search(queries)
        pairs = _reciprocal_pairs(known, Edges(queries, found, costs), clusters.sizes, n_merges)
        parts.append(pairs.renamed(clusters.names()))
        clusters, count = clusters.merged(pairs), len(pairs.costs)
        if len(clusters.sizes) < len(known.slots):
            known = _without_empty_slots(known)

        n_merges, budget = n_merges - count, clusters.budget()
        n_put_off = int(np.count_nonzero(found < 0))
        n_searches = min(max(budget.least, _SEARCHES_PER_MERGE * count) + n_put_off, budget.most)
        overhead = 32 + len(known.slots) // 64  # Of a round, in searches.
        credit += (budget.per_merge * count if count else 0) - len(queries) - overhead
        advance(count)
    return concatenate_edges(parts), clusters


def _most_urgent(known: Neighbours, count: int) -> NDArray:
    """Up to so many slots to search. Those with high bounds would only have to search again."""
    stale, unseen = np.empty((2, len(known.slots) + 1), np.int64)
    n_stale, n_unseen, cheapest = _list_unknown(known, stale, unseen)
    stale = stale[:n_stale]
    if n_stale <= count:
        return np.concatenate([stale, unseen[: min(n_unseen, count - n_stale)]])
    # The cheapest known pair waits for the tip of a chain, whose search leads towards a merge.
    keys = np.where(stale == known.slots[cheapest], -np.inf, known.costs[stale])
    return np.sort(stale[np.argpartition(keys, count)[:count]])


@kernel
def _list_unknown(known: Neighbours, stale: NDArray, unseen: NDArray) -> tuple[int, int, int]:
    """Return how many of each kind there are, and the slot with the cheapest known neighbour."""
    (slots, costs, has_merged), n_stale, n_unseen, cheapest, least = known, 0, 0, 0, np.inf
    for a in range(len(slots)):  # Arithmetic takes the place of branches, which would mispredict.
        b = slots[a]
        b = slots[a] = b + has_merged[np.uint64(b + (b < 0) * len(has_merged))] * (_STALE - b)
        stale[np.uint64(n_stale)] = unseen[np.uint64(n_unseen)] = a
        n_stale, n_unseen = n_stale + (b == _STALE), n_unseen + (b == _UNSEEN)
        if costs[a] + (b < 0) * _NEVER < least:
            cheapest, least = a, costs[a] + (b < 0) * _NEVER
    for a in range(len(slots)):
        has_merged[a] = False
    return n_stale, n_unseen, cheapest


def _reciprocal_pairs(known: Neighbours, searched: Edges, sizes: NDArray, most: int) -> Edges:
    """Disjoint pairs in which neither has a nearer neighbour, with the smaller cluster first."""
    if not len(searched.first):  # Rounding has left a cycle of neighbours, so look at them all.
        slots = np.flatnonzero(known.slots >= 0)
        searched = Edges(slots, known.slots[slots], known.costs[slots])
    pairs = empty_edges(min(most, len(searched.first)))
    return pairs.take(slice(_take_pairs(known, searched, sizes, pairs)))


@kernel
def _take_pairs(known: Neighbours, searched: Edges, sizes: NDArray, pairs: Edges) -> int:
    """Record the searches. A new pair has at least one cluster that was just searched."""
    (slots, costs, has_merged), count = known, 0
    for k, a in enumerate(searched.first):
        slots[a], costs[a] = searched.second[k], searched.costs[k]
    for a in searched.first:
        b, cost = slots[a], costs[a]
        if b < 0 or has_merged[b]:
            continue
        # The cost from b to a can differ in its last bit.
        if (cost <= costs[b] or slots[b] == a) and count < len(pairs.costs):
            small, large = (a, b) if sizes[a] <= sizes[b] else (b, a)
            pairs.first[count], pairs.second[count], pairs.costs[count] = small, large, cost
            slots[small], slots[large], costs[large] = _EMPTY, _STALE, cost
            has_merged[a] = has_merged[b] = True
            count += 1
        elif slots[b] == _UNSEEN:
            slots[b] = _STALE  # Now that a waits for it, it goes before the other unseen ones.
    return count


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
