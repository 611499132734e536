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

_REFILLS_PER_MERGE = 4


class ListedCentres:
    def __init__(self, centres: Centres) -> None:
        self.centres, self.sizes, self._names = centres, centres.sizes, centres.names()
        self.lists = make_candidates(centres.points, centres.terms, are_centres=True)
        self.is_used_up = np.zeros(len(self.sizes), bool)  # Whether a list needs refilling.
        self.n_refills_earned, self.has_merged = 0, False

    def names(self) -> NDArray:
        return self._names

    def budget(self) -> Budget:
        return Budget(least=16, most=len(self.sizes), per_merge=math.inf)

    def search(self, queries: NDArray) -> tuple[NDArray, NDArray]:
        """A refill reads all the centres, so used-up lists wait until they hold up the merges."""
        found, costs = nearest_candidates(self.lists, queries)
        waiting = np.flatnonzero(found < 0)
        if len(waiting) > (len(queries) / 2 if self.has_merged else 0):
            self.is_used_up[queries] = False
            refilled = np.concatenate([queries[waiting], self._others_to_refill()])
            new = refill_and_search(self.lists, refilled)
            found[waiting], costs[waiting] = (part[: len(waiting)] for part in new)
            self.is_used_up[refilled], self.n_refills_earned = False, 0
        else:
            self.is_used_up[queries[waiting]] = True
        return found, costs

    def _others_to_refill(self) -> NDArray:
        """Around a hub, all lists are used up every few merges, and to refill all is cubic."""
        others, count = np.flatnonzero(self.is_used_up), self.n_refills_earned
        if len(others) > count:
            others = others[np.argpartition(self.lists.radii[others], count)[:count]]
        return others

    def merged(self, pairs: Edges) -> "ListedCentres":
        radii = self._union_radii(pairs)
        self.centres.merge_pairs(pairs)
        join_lists(self.lists, pairs.first, pairs.second, radii)
        self.is_used_up[pairs.first] = self.is_used_up[pairs.second] = False
        self.n_refills_earned += _REFILLS_PER_MERGE * len(pairs.costs)
        self.has_merged = len(pairs.costs) > 0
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
