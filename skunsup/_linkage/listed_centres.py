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
from skunsup._linkage.centres import Centres
from skunsup._linkage.linkages import WARD, WEIGHTED
from skunsup._linkage.rounds import Budget

_MOST_PUT_OFF = 0.6  # Of a round's searches.


class ListedCentres:
    def __init__(self, centres: Centres) -> None:
        self.centres, self.sizes, self._names = centres, centres.sizes, centres.names()
        self.lists = make_candidates(centres.points, centres.terms, are_centres=True)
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
            radii = self._union_radii(pairs)
            self.centres.merge_pairs(pairs)
            join_lists(self.lists, pairs.first, pairs.second, radii)
        return self

    def _union_radii(self, pairs: Edges) -> NDArray:
        """Lance and Williams' formula, for a cluster at the radius of both parts."""
        a, b, between = pairs
        to_a, to_b = (np.maximum(self.lists.radii[part], between) for part in (a, b))
        size_a, size_b = (1, 1) if self.centres.linkage == WEIGHTED else self.sizes[[a, b]]
        if self.centres.linkage != WARD:
            return (size_a * to_a + size_b * to_b) / (size_a + size_b)
        # It is monotonic in that cluster's size, which lies between 1 and infinity.
        to_one = ((size_a + 1) * to_a + (size_b + 1) * to_b - between) / (size_a + size_b + 1)
        return np.minimum(to_one, to_a + to_b - between)
