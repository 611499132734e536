"""New rows in a fitted tree, which they do not change.

A new row hangs from the neighbour y of least mutual reachability, max(d(x, y), core_x, core_y). It
is in y's cluster if it joins below the height at which that cluster was born, and otherwise noise.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.nearest_members import like_members
from skunsup._core.data.blocks import Block, as_table
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.metrics.pairwise import Points
from skunsup._core.metrics.precomputed import check_new_distances
from skunsup._core.neighbors.brute_force import search_matrix
from skunsup._core.neighbors.core_distances import kth_distances
from skunsup._core.neighbors.equal_rows import find_equal, row_keys
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.neighbors.search import nearest

_MOST_NEIGHBOURS = 64  # From which a new row may hang.


class Training(NamedTuple):
    points: Points | None  # None where new rows come as their distances to the training rows.
    labels: NDArray
    min_samples: int
    core_distances: NDArray
    limits: NDArray
    keys: NDArray


def place(rows: Rows, training: Training) -> NDArray:
    blocks = rows.in_large_blocks(row_entries=rows.shape[1] // 4 + training.min_samples)
    return blocks.fill(_place_block, training, tail=(), dtype=np.int64)


def _place_block(block: Block, out: NDArray, training: Training) -> None:
    table = as_table(block)
    equal = find_equal(row_keys(LocalRows(table)), training.keys)
    out[:] = training.labels[equal]
    if len(new := np.flatnonzero(equal < 0)):
        out[new] = _join(*_neighbours(block, new, training), training)


def _neighbours(block: Block, new: NDArray, training: Training) -> tuple[Neighbours, NDArray]:
    """And the new rows' core distances. Each is one of its own `min_samples` rows."""
    points, n, n_others = training.points, len(training.labels), training.min_samples - 1
    k = min(2 * training.min_samples, _MOST_NEIGHBOURS, n)
    if points is None:
        check_new_distances(block, np.unique(training.labels, return_index=True)[1])
        found = search_matrix(block, new, np.arange(n), k, np.full(len(new), -1))
    else:
        found = nearest(queries := like_members(block, points).take(new), points, k)
    if n_others <= k:
        return found, found.distances[:, :n_others].max(axis=1, initial=0)
    if points is None:
        return found, np.partition(block[new], n_others - 1)[:, n_others - 1]
    return found, kth_distances(queries, points, n_others)


def _join(neighbours: Neighbours, cores: NDArray, training: Training) -> NDArray:
    (indices, distances), rows = neighbours, np.arange(len(cores))
    reachability = np.maximum(
        np.maximum(distances, cores[:, None]), training.core_distances[indices]
    )
    best = reachability.argmin(axis=1)  # In a tie, the nearest.
    labels = training.labels[indices[rows, best]]
    labels[reachability[rows, best] > np.r_[training.limits, np.inf][labels]] = -1
    return np.where(distances[:, 0] == 0, training.labels[indices[:, 0]], labels)
