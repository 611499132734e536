"""Centres whose every search scans their quantised copies, for many columns and any linkage."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.neighbors.candidates import make_candidates, refill_and_search
from skunsup._core.neighbors.cost_bounds import (
    ADDEND,
    BoundedPoints,
    bound_points,
    nearest_by_bounds,
    requantise,
    spare_rows,
)
from skunsup._linkage.centres import Centres, move_centre


class ScannedCentres(NamedTuple):
    linkage: int
    centres: Centres
    bounded: BoundedPoints  # It shares the centres' arrays,
    sizes: NDArray  # and so does this.
    spare: NDArray

    def search_cost(self) -> float:
        return self.centres.search_cost()

    def nearest(self, a: int) -> tuple[int, float]:
        return nearest_by_bounds(self.bounded, a)

    def merge(self, a: int, b: int, cost: float) -> None:
        move_centre(self.centres, a, b)
        requantise(self.bounded, b, self.spare)
        self.bounded.factors[a, ADDEND] = np.inf

    def names(self) -> NDArray:
        return self.centres.names()

    def search(self, queries: NDArray) -> tuple[NDArray, NDArray]:
        return refill_and_search(make_candidates(self.bounded), queries)

    def compacted(self) -> "ScannedCentres":
        return hold_for_scans(self.centres.take(np.flatnonzero(self.sizes)))


def hold_for_scans(centres: Centres) -> ScannedCentres:
    bounded = bound_points(centres.points, centres.terms, are_centres=True)
    spare = spare_rows(centres.points.shape[1], 1)[0]
    return ScannedCentres(centres.linkage, centres, bounded, centres.sizes, spare)
