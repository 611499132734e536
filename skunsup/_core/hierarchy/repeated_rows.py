"""Equal rows, merged at once. They all tie, so a round would merge only one pair of each kind."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import LocalRows
from skunsup._core.data.tables import float_type
from skunsup._core.hierarchy.edges import Edges, empty_edges
from skunsup._core.metrics.pairwise import Points, is_tuned
from skunsup._core.neighbors.equal_rows import group_equal, row_keys

_FEW = 4  # Copies of a row, which merge as quickly as any others.


class Copies(NamedTuple):
    merges: Edges  # At no cost.
    distinct: NDArray  # The rows that are left,
    counts: NDArray  # and how many each stands for, as floats.


def no_copies(counts: NDArray) -> Copies:
    return Copies(empty_edges(0), np.arange(len(counts)), counts.copy())


def merge_copies(points: Points, counts: NDArray) -> Copies:
    keys = row_keys(LocalRows(points.rows, float_type(points.rows.dtype)))
    keys[points.blank] += np.flatnonzero(points.blank).astype(keys.dtype)  # They are 1 apart.
    ordered = np.sort(keys)
    if (ordered[_FEW:] != ordered[:-_FEW]).all():
        return no_copies(counts)
    distinct, groups = group_equal(keys)
    later = np.flatnonzero(distinct[groups] != np.arange(points.n_rows))
    merges = Edges(distinct[groups[later]], later, np.zeros(len(later)))
    return Copies(merges, distinct, np.bincount(groups, counts))


def many_copies(points: Points, counts: NDArray) -> Copies | None:
    """If at most half the rows are distinct. Their matrix is then no larger than the row cache."""
    if not is_tuned(points):  # Under some other metrics, a row is not at 0 from itself.
        return None
    copies = merge_copies(points, counts)
    return copies if 2 * len(copies.distinct) <= points.n_rows else None
