"""New rows in a fitted tree, which they do not change.

A new row hangs from the neighbour y of least mutual reachability, max(d(x, y), core_x, core_y). It
is in y's cluster if it joins below the height at which that cluster was born, and otherwise noise.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.nearest_members import like_members
from skunsup._core.data.blocks import Block, as_table, read_only
from skunsup._core.data.rows import LocalRows, Rows
from skunsup._core.metrics.pairwise import Points
from skunsup._core.metrics.precomputed import check_distances
from skunsup._core.neighbors.brute_force import search_matrix
from skunsup._core.neighbors.core_distances import kth_distances
from skunsup._core.neighbors.equal_rows import find_equal, row_keys
from skunsup._core.neighbors.lists import Neighbours
from skunsup._core.neighbors.search import nearest
from skunsup._core.parallel.kernels import parallel_kernel
from skunsup._core.parallel.planner import SCALAR, plan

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
        found, cores = _neighbours(block, new, training)
        fitted = training.labels, training.core_distances, training.limits
        tasks, labels = plan(len(new), 2 * SCALAR * found.indices.shape[1]), np.empty_like(new)
        _join(tasks, found, read_only(cores, np.float64), *map(read_only, fitted), labels)
        out[new] = labels


def _neighbours(block: Block, new: NDArray, training: Training) -> tuple[Neighbours, NDArray]:
    """And the new rows' core distances. Each is one of its own `min_samples` rows."""
    points, n, n_others = training.points, len(training.labels), training.min_samples - 1
    k = min(2 * training.min_samples, _MOST_NEIGHBOURS, n)
    if points is None:
        check_distances(block)
        found = search_matrix(block, new, np.arange(n), k, np.full(len(new), -1))
    else:
        queries = like_members(block, points)
        queries = queries.take(new) if len(new) < queries.n_rows else queries
        found = nearest(queries, points, k)
    if n_others <= k:
        return found, found.distances[:, n_others - 1] if n_others else np.zeros(len(new))
    if points is None:
        return found, np.partition(block[new], n_others - 1)[:, n_others - 1]
    return found, kth_distances(queries, points, n_others)


@parallel_kernel
def _join(
    start: int,
    stop: int,
    thread: int,
    found: Neighbours,
    new_cores: NDArray,
    labels: NDArray,
    cores: NDArray,
    limits: NDArray,
    out: NDArray,
) -> None:
    for i in range(start, stop):
        indices, distances = found.indices[i], found.distances[i]
        best, least = indices[0], np.inf
        for k in range(len(indices)):
            reachability = max(distances[k], new_cores[i], cores[indices[k]])
            if reachability < least:  # In a tie, the nearest.
                best, least = indices[k], reachability
        out[i] = labels[best] if labels[best] >= 0 and least <= limits[labels[best]] else -1
        if distances[0] == 0:
            out[i] = labels[indices[0]]
