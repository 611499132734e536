"""Clusters held as dense centres, with no distance matrix."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import read_only
from skunsup._core.data.copies import copy_rows
from skunsup._core.linalg.products import pack
from skunsup._core.metrics.euclidean import squared_distance
from skunsup._core.metrics.kernels import SQUARED, dense_distances
from skunsup._core.neighbors.costs import BETWEEN_CENTRES, GROUP, OFFSET, WEIGHT, cost_to
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline
from skunsup._linkage.linkages import centre_terms, merge_terms, share
from skunsup._linkage.matrix import Matrix, hold_matrix


class Centres(NamedTuple):
    """They have no search of their own: see `kd_centres.py` and `listed_centres.py`."""

    linkage: int
    points: NDArray
    terms: NDArray
    sizes: NDArray

    def search_cost(self) -> float:
        return STREAMED * self.points.size

    def refresh(self, a: int) -> None:
        pass

    def cost_between(self, a: int, b: int) -> float:
        d2, own = squared_distance(self.points, a, self.points, b), self.terms[a]
        return cost_to(BETWEEN_CENTRES, d2, own[OFFSET], own[WEIGHT], self.terms[b])

    def merge(self, a: int, b: int, cost: float) -> None:
        move_centre(self, a, b)

    def names(self) -> NDArray:
        return self.terms[:, GROUP].astype(np.int64)

    def take(self, slots: NDArray) -> "Centres":
        n, n_features = len(slots), self.points.shape[1]
        taken = Centres(self.linkage, np.empty((n, n_features)), np.empty((n, 3)), np.empty(n))
        _take(plan(n, 4 * SCALAR + 2 * STREAMED * n_features), self, slots, taken)
        return taken

    def as_matrix(self) -> Matrix:
        points, (offsets, weights, _) = self.points, self.terms.T.copy()
        costs = np.empty((len(points), len(points)))
        dense_distances(read_only(points), pack(points.T, np.float64), SQUARED, costs)
        for start in range(0, len(points), 64):
            rows = slice(start, start + 64)
            costs[rows] += offsets[rows, None] + offsets
            costs[rows] /= weights[rows, None] + weights
        return hold_matrix(self.linkage, costs, self.sizes)


def hold_centres(
    linkage: int, X: NDArray, variances: NDArray, rows: NDArray, sizes: NDArray
) -> Centres:
    """A cluster for each of these rows, which stands for `sizes` copies of itself."""
    points, sample = copy_rows(X, np.float64, rows), X[:: 1 + len(X) // 64].astype(np.float64)
    if len(far := np.flatnonzero(exact_origin(sample.min(axis=0), sample.max(axis=0)))):
        columns = points[:, far]
        points[:, far] -= exact_origin(columns.min(axis=0), columns.max(axis=0))
    return Centres(linkage, points, centre_terms(linkage, rows, sizes, variances[rows]), sizes)


def exact_origin(low: NDArray, high: NDArray) -> NDArray:
    """A shift for columns so far from zero that their centres would round coarsely.

    Their values are within a factor of two of it, so subtracting it is exact (Sterbenz's lemma).
    """
    nearest = np.clip(0, low, high)
    return np.where(high - low <= np.abs(nearest), nearest, 0)


@parallel_kernel
def _take(
    start: int, stop: int, thread: int, centres: Centres, slots: NDArray, taken: Centres
) -> None:
    n_features = centres.points.shape[1]
    for i in range(np.uint64(start), np.uint64(stop)):
        a = np.uint64(slots[i])
        for j in range(0, n_features, v.lanes(centres.points)):
            x = v.load_first(centres.points, (a, j), n_features - j)
            v.store_first(taken.points, (i, j), n_features - j, x)
        for j in range(3):
            taken.terms[i, j] = centres.terms[a, j]
        taken.sizes[i] = centres.sizes[a]


@inline
def move_centre(centres: Centres, a: int, b: int) -> None:
    """c_b += p (c_a - c_b), which leaves equal centres exactly where they are."""
    points, d2 = centres.points, 0.0
    p = share(centres.linkage, centres.sizes[a], centres.sizes[b])
    for j in range(points.shape[1]):
        difference = points[a, j] - points[b, j]
        points[b, j] += p * difference
        d2 += difference * difference
    merge_terms(centres.linkage, centres.terms, centres.sizes, a, b, d2)
