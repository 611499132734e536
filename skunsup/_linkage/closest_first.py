"""Merge the closest pair, again and again, with lazy searches (Müllner 2011, "generic").

It suits any linkage. Each cluster keeps the result of its last search. The cost of a pair is never
below the result of the one that searched later, so only the lowest result must be up to date.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.edges import Advance, Edges, empty_edges
from skunsup._core.parallel.planner import steps_per_interrupt
from skunsup._core.simd.jit import inline, kernel
from skunsup._linkage.clusters import Clusters, merge, nearest


def merge_closest(
    clusters: Clusters,
    n_merges: int,
    advance: Advance,
    known: tuple[NDArray, NDArray] | None = None,
) -> Edges:
    """`known` holds every cluster's nearest neighbour and its cost, if they have been found."""
    n, merges = len(clusters.sizes), empty_edges(n_merges)
    neighbours, bounds = known or (np.arange(n), np.full(n, -np.inf))
    searched, changed = np.full(n, 0 if known else -1), np.zeros(n, np.int64)
    winners = np.tile(np.arange(n), 2)
    _build_tournament(winners, bounds)
    state = neighbours, bounds, searched, changed, winners
    n_searches, done = steps_per_interrupt(clusters.search_cost()), 0
    while (before := done) < n_merges:
        done = _merge_closest(clusters, *state, *merges, n_searches, done)
        advance(done - before)
    return merges


@kernel
def _merge_closest(
    clusters: Clusters,
    neighbours: NDArray,
    bounds: NDArray,
    searched: NDArray,
    changed: NDArray,
    winners: NDArray,
    first: NDArray,
    second: NDArray,
    costs: NDArray,
    n_searches: int,
    done: int,
) -> int:
    """`searched` and `changed` are times, counted in merges. `winners` is a tournament tree."""
    while n_searches > 0 and done < len(costs):
        a = winners[1]
        b = neighbours[a]
        if searched[a] >= changed[b]:
            first[done], second[done], costs[done] = a, b, bounds[a]
            if clusters.sizes[a] > clusters.sizes[b]:
                a, b = b, a
            merge(clusters, a, b, costs[done])
            done += 1
            changed[a] = changed[b] = done
            _set_bound(winners, bounds, a, np.inf)
            a = b
        neighbours[a], cost = nearest(clusters, a)
        searched[a] = done
        _set_bound(winners, bounds, a, cost)
        n_searches -= 1
    return done


@kernel
def _build_tournament(winners: NDArray, bounds: NDArray) -> None:
    for node in range(len(bounds) - 1, 0, -1):
        _update_winner(winners, bounds, node)


@inline
def _set_bound(winners: NDArray, bounds: NDArray, slot: int, bound: float) -> None:
    bounds[slot], node = bound, (len(bounds) + slot) >> 1
    while node:
        _update_winner(winners, bounds, node)
        node >>= 1


@inline
def _update_winner(winners: NDArray, bounds: NDArray, node: int) -> None:
    left, right = winners[2 * node], winners[2 * node + 1]
    winners[node] = right if bounds[right] < bounds[left] else left
