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
_SEARCHES_PER_MERGE = 6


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
    neighbours, bounds = np.full(n, _UNSEEN), np.zeros(n)
    n_searches, credit = budget.most, 3.0 * budget.most + n_merges
    while n_merges and credit > 0:
        queries = _most_urgent(neighbours, bounds, n_searches)
        found, bounds[queries] = clusters.search(queries)
        neighbours[queries], n_put_off = found, np.count_nonzero(found < 0)
        pairs = _reciprocal_pairs(neighbours, bounds, clusters.sizes, min(n_merges, budget.most))
        parts.append(pairs.renamed(clusters.names()))
        clusters, count = clusters.merged(pairs), len(pairs.costs)
        if len(clusters.sizes) < len(neighbours):
            neighbours, bounds = _without_empty_slots(neighbours, bounds)

        n_merges, budget = n_merges - count, clusters.budget()
        n_searches = min(max(budget.least, _SEARCHES_PER_MERGE * count) + n_put_off, budget.most)
        overhead = 32 + len(bounds) // 64
        credit += (budget.per_merge * count if count else 0) - len(queries) - overhead
        advance(count)
    return concatenate_edges(parts), clusters


def _most_urgent(neighbours: NDArray, bounds: NDArray, count: int) -> NDArray:
    """Up to so many slots to search. Those with high bounds would only have to search again."""
    slots, keys = np.empty(len(bounds) + 1, np.int64), np.empty(len(bounds) + 1)
    n_listed = _list_unknown(neighbours, bounds, count, slots, keys)
    if n_listed <= count:
        return slots[:n_listed]
    return np.sort(slots[np.argpartition(keys[:n_listed], count)[:count]])


@kernel
def _list_unknown(
    neighbours: NDArray, bounds: NDArray, count: int, slots: NDArray, keys: NDArray
) -> int:
    """Stale slots, and unseen ones that another waits for. Then, up to `count`, other unseen ones.

    The slot that the cheapest pair waits for gets the lowest key. It is the tip of a
    nearest-neighbour chain, so its search is sure to lead towards a merge.
    """
    n_listed, tip, least = 0, -1, np.inf
    for a in range(len(bounds)):
        b = neighbours[a]
        if b >= 0 and neighbours[b] < 0:
            if neighbours[b] == _UNSEEN:
                neighbours[b] = _STALE
            if bounds[a] < least:
                tip, least = b, bounds[a]
    for a in range(len(bounds)):
        slots[n_listed], keys[n_listed] = a, -np.inf if a == tip else bounds[a]
        n_listed += neighbours[a] == _STALE
    for a in range(len(bounds)):
        if n_listed >= count:
            break
        slots[n_listed] = a
        n_listed += neighbours[a] == _UNSEEN
    return n_listed


def _reciprocal_pairs(neighbours: NDArray, bounds: NDArray, sizes: NDArray, most: int) -> Edges:
    """Disjoint pairs in which neither has a nearer neighbour, with the smaller cluster first."""
    pairs = empty_edges(most)
    count = _take_pairs(neighbours, bounds, sizes, np.zeros(len(bounds) + 1, bool), pairs)
    return pairs.take(slice(count))


@kernel
def _take_pairs(
    neighbours: NDArray, bounds: NDArray, sizes: NDArray, is_taken: NDArray, pairs: Edges
) -> int:
    """It also marks the searches that these merges put out of date."""
    count = 0
    for a in range(len(bounds)):
        b, cost = neighbours[a], bounds[a]
        if (b >= 0) & (cost <= bounds[max(b, 0)]) and not (is_taken[a] | is_taken[b]):
            small, large = (a, b) if sizes[a] <= sizes[b] else (b, a)
            pairs.first[count], pairs.second[count], pairs.costs[count] = small, large, cost
            neighbours[small], neighbours[large], bounds[large] = _EMPTY, _STALE, cost
            is_taken[a] = is_taken[b] = True
            count += 1
            if count == len(pairs.costs):
                break
    for a in range(len(bounds)):
        b = neighbours[a]
        neighbours[a] = _STALE if is_taken[max(b, -1)] else b
    return count


def _without_empty_slots(neighbours: NDArray, bounds: NDArray) -> tuple[NDArray, NDArray]:
    kept, slots = np.flatnonzero(neighbours != _EMPTY), np.empty(len(bounds) + 2, np.int64)
    slots[kept], slots[[_STALE, _UNSEEN]] = np.arange(len(kept)), [_STALE, _UNSEEN]
    return slots[neighbours[kept]], bounds[kept]
