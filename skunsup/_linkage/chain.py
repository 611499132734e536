"""The nearest-neighbour chain (Murtagh 1983): three searches a merge at most, on any input.

It follows nearest neighbours until two are each other's, and merges them. It suits the reducible
linkages. Merges come out of order.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.edges import Advance, Edges, empty_edges
from skunsup._core.parallel.planner import steps_per_interrupt
from skunsup._core.simd.jit import kernel
from skunsup._linkage.clusters import Clusters, is_ready, merge, nearest


def follow_chain(
    clusters: Clusters,
    n_merges: int,
    advance: Advance,
    fetch: Callable[[int, int], None] | None = None,
) -> Edges:
    """`fetch(slot, beside)` makes a slot ready, where `beside` is its neighbour in the chain."""
    n, merges = len(clusters.sizes), empty_edges(n_merges)
    state = np.empty(n, np.int64), np.empty(n), np.zeros(n, np.bool_)
    n_searches, done, length, start = steps_per_interrupt(clusters.search_cost()), 0, 0, 0
    while (before := done) < n_merges:
        done, length, start, wanted, beside = _follow(
            clusters, *state, *merges, n_searches, done, length, start
        )
        if fetch and wanted >= 0:
            fetch(wanted, beside)
        advance(done - before)
    return merges


@kernel
def _follow(
    clusters: Clusters,
    chain: NDArray,
    links: NDArray,
    in_chain: NDArray,
    first: NDArray,
    second: NDArray,
    costs: NDArray,
    n_searches: int,
    done: int,
    length: int,
    start: int,
) -> tuple[int, int, int, int, int]:
    """`links[k]` is the cost from `chain[k - 1]` to `chain[k]`. It falls strictly."""
    while n_searches > 0 and done < len(costs):
        if length == 0:
            while clusters.sizes[start] == 0:
                start += 1
            chain[0], links[0], in_chain[start] = start, np.inf, True
            length += 1
        tip, previous, link = chain[length - 1], chain[max(length - 2, 0)], links[length - 1]
        if not is_ready(clusters, tip):
            return done, length, start, tip, previous
        if not is_ready(clusters, previous):
            return done, length, start, previous, tip
        neighbour, cost = nearest(clusters, tip)
        n_searches -= 1
        if cost < link and not in_chain[neighbour]:  # Only rounding can lead back into the chain.
            chain[length], links[length], in_chain[neighbour] = neighbour, cost, True
            length += 1
        else:
            length -= 2
            a, b = min(tip, previous), max(tip, previous)
            merge(clusters, a, b, link)
            first[done], second[done], costs[done], in_chain[b] = a, b, link, False
            done += 1
    return done, length, start, -1, -1
