"""Rounds that merge all reciprocal nearest neighbours at once, so that searches come in batches.

They suit the same linkages as the chain. There, a cluster's nearest neighbour stays its nearest
until one of the two merges, and from then on the old cost is a lower bound.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._core.simd.jit import kernel
from skunsup._linkage.centres import Centres
from skunsup._linkage.dendrogram import Merges

_FEWEST_SEARCHES = 128
_SEARCHES_PER_MERGE = 4
_PATIENCE = 24  # So many batched searches take as long as the chain takes for one merge.


def merge_in_rounds(
    clusters: Centres, n_left: int, advance: Advance
) -> tuple[list[Merges], Centres]:
    """Merge until at most `n_left` clusters remain, or until the chain would be faster.

    Ties, hubs and chains can leave one merge a round, which would be cubic. So it gives up once it
    has spent a few passes more than its merges have earned.
    """
    n, parts = len(clusters.sizes), []
    neighbours, bounds = np.full(n, -1), np.zeros(n)
    n_searches, credit = n, 3 * n
    while len(bounds) > n_left and credit > 0:
        queries = np.flatnonzero(neighbours < 0)
        if len(queries) > n_searches:  # Those with high bounds would only have to search again.
            queries = np.sort(queries[np.argpartition(bounds[queries], n_searches)[:n_searches]])
        neighbours[queries], bounds[queries] = clusters.search(queries)
        first, second, costs = merges = _reciprocal(neighbours, bounds)
        parts.append(merges.renamed(clusters.names()))
        upkeep = 32 + len(bounds) // 64
        credit += _PATIENCE * len(costs) - len(queries) - upkeep
        n_searches = max(_FEWEST_SEARCHES, _SEARCHES_PER_MERGE * len(costs))
        clusters = clusters.merged(first, second)
        neighbours, bounds = _renumbered(neighbours, bounds, first, second)
        advance(len(costs))
    return parts, clusters


def _reciprocal(neighbours: NDArray, bounds: NDArray) -> Merges:
    """Disjoint pairs in which neither has a nearer neighbour."""
    ready = np.flatnonzero((neighbours >= 0) & (bounds <= bounds[neighbours]))
    first = ready[: _keep_disjoint(ready, neighbours, np.zeros(len(bounds), np.bool_))]
    return Merges(first, neighbours[first], bounds[first])


@kernel
def _keep_disjoint(ready: NDArray, neighbours: NDArray, taken: NDArray) -> int:
    count = 0
    for k in range(len(ready)):
        a = ready[k]
        if not (taken[a] | taken[neighbours[a]]):
            ready[count], taken[a], taken[neighbours[a]] = a, True, True
            count += 1
    return count


def _renumbered(
    neighbours: NDArray, bounds: NDArray, first: NDArray, second: NDArray
) -> tuple[NDArray, NDArray]:
    """Without the slots in `first`, and with -1 wherever a search is out of date."""
    alive = np.ones(len(bounds), bool)
    alive[first] = False
    kept, slots = np.flatnonzero(alive), np.full(len(bounds) + 1, -1)
    slots[kept] = np.arange(len(kept))
    slots[second] = neighbours[second] = -1
    return slots[neighbours[kept]], bounds[kept]
