"""Centres in a k-d tree, for few columns."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.hierarchy.edges import Edges
from skunsup._core.neighbors.costs import BETWEEN_CENTRES
from skunsup._core.neighbors.kd_search import kd_nearest, nearest_other
from skunsup._core.neighbors.kd_tree import (
    KDTree,
    Splits,
    leaf_size,
    make_kd_tree,
    refit_boxes,
)
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan
from skunsup._linkage.centres import Centres, move_centre
from skunsup._linkage.rounds import Budget

_FULL_ENOUGH = 0.7  # Of a leaf. Emptier ones are joined in pairs.


class KDCentres(NamedTuple):
    linkage: int
    centres: Centres
    tree: KDTree  # It shares the centres' arrays,
    sizes: NDArray  # and so does this.

    def search_cost(self) -> float:
        return self.centres.search_cost()

    def nearest(self, a: int) -> tuple[int, float]:
        return nearest_other(self.tree, a, BETWEEN_CENTRES)

    def merge(self, a: int, b: int, cost: float) -> None:
        move_centre(self.centres, a, b)
        refit_boxes(self.tree, b)

    def names(self) -> NDArray:
        return self.centres.names()

    def budget(self) -> Budget:
        return Budget(least=128, most=len(self.sizes), per_merge=24)

    def search(self, queries: NDArray) -> tuple[NDArray, NDArray]:
        return kd_nearest(self.tree, queries, BETWEEN_CENTRES)

    def merged(self, pairs: Edges) -> "KDCentres":
        tasks = plan(len(pairs.costs), SCALAR * (20 + 2 * self.tree.points.shape[1]))
        _move_centres(tasks, self.centres, pairs.first, pairs.second)
        return self.compacted()

    def compacted(self) -> "KDCentres":
        """Without the emptied slots, and in tight boxes."""
        kept = np.flatnonzero(self.sizes > 0)
        starts, axes = np.searchsorted(kept, self.tree.starts), self.tree.axes
        n_leaves = len(kept) / (_FULL_ENOUGH * leaf_size(self.tree.points.shape[1]))
        while len(axes) > max(n_leaves, 1):
            starts, axes = starts[::2].copy(), axes[: len(axes) // 2]
        return hold_in_kd_tree(self.centres.take(kept), Splits(starts, axes))


@parallel_kernel
def _move_centres(
    start: int, stop: int, thread: int, centres: Centres, first: NDArray, second: NDArray
) -> None:
    for k in range(start, stop):
        move_centre(centres, first[k], second[k])


def hold_in_kd_tree(centres: Centres, splits: Splits) -> KDCentres:
    """For centres in the order of the splits."""
    tree = make_kd_tree(centres.points, centres.terms, splits)
    return KDCentres(centres.linkage, centres, tree, centres.sizes)
