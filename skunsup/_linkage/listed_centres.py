"""Centres that each keep a list of their few nearest, for many columns and a reducible linkage.

A union is no nearer than its nearer part, so a list stays valid while other clusters merge.
"""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.edges import Edges
from skunsup._core.neighbors.candidates import (
    join_lists,
    make_candidates,
    nearest_candidates,
    refill_and_search,
)
from skunsup._core.neighbors.cost_bounds import bound_points
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import STREAMED, plan
from skunsup._linkage.centres import Centres, move_centre
from skunsup._linkage.linkages import lance_williams
from skunsup._linkage.rounds import Budget

_MOST_PUT_OFF = 0.6  # Of a round's searches.


class ListedCentres:
    def __init__(self, centres: Centres) -> None:
        self.centres, self.sizes, self._names = centres, centres.sizes, centres.names()
        self.lists = make_candidates(bound_points(centres.points, centres.terms, are_centres=True))
        self.n_rows = float(self.sizes.sum())
        self.has_merged = False  # In the last round.

    def names(self) -> NDArray:
        return self._names

    def budget(self) -> Budget:
        return Budget(least=16, most=len(self.sizes), per_merge=math.inf)

    def search(self, queries: NDArray) -> tuple[NDArray, NDArray]:
        """A refill reads all the centres, so used-up lists wait until they hold up the merges."""
        found, costs = nearest_candidates(self.lists, queries)
        used_up = np.flatnonzero(found < 0)
        if len(used_up) > (_MOST_PUT_OFF * len(queries) if self.has_merged else 0):
            found[used_up], costs[used_up] = refill_and_search(self.lists, queries[used_up])
        return found, costs

    def merged(self, pairs: Edges) -> "ListedCentres":
        self.has_merged = len(pairs.costs) > 0
        if self.has_merged:
            tasks = plan(len(pairs.costs), STREAMED * (400 + 4 * self.centres.points.shape[1]))
            forest = self.lists.radii, self.lists.parents, self.lists.has_moved
            _merge(tasks, self.centres, pairs, self.n_rows, *forest)
            join_lists(self.lists, pairs.first, pairs.second)
        return self


@parallel_kernel
def _merge(
    start: int,
    stop: int,
    thread: int,
    centres: Centres,
    pairs: Edges,
    n_rows: float,
    radii: NDArray,
    parents: NDArray,
    has_moved: NDArray,
) -> None:
    """A cluster that lies beyond the radii of both parts is at least so far from their union.

    The cost is monotonic in that cluster's size, so the extreme sizes bound it.
    """
    linkage, sizes = centres.linkage, centres.sizes
    for k in range(start, stop):
        a, b, cost = pairs.first[k], pairs.second[k], pairs.costs[k]
        to_a, to_b = max(radii[a], cost), max(radii[b], cost)
        radii[b] = min(
            lance_williams(linkage, to_a, to_b, cost, sizes[a], sizes[b], 1.0),
            lance_williams(linkage, to_a, to_b, cost, sizes[a], sizes[b], n_rows),
        )
        move_centre(centres, a, b)
        parents[a], has_moved[b] = b, True
