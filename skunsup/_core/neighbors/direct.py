"""The nearest dense rows by measuring every pair, with no index and no table of distances.

A panel of queries is measured against a chunk of rows. Those are dealt into 3k groups, and the k-th
least of the groups' minima bounds the k-th distance. Only about 1.2 k rows lie within that bound.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.conversion import converted, read_only
from skunsup._core.linalg.products import TILE_ROWS, panel_width, tile_rows
from skunsup._core.metrics.euclidean import squared_distance
from skunsup._core.metrics.kernels import Kind, distance_tile
from skunsup._core.neighbors.brute_force import Advance
from skunsup._core.neighbors.lists import Neighbours, clear, empty_lists, insert
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of, zeros_per_thread
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline

_CHUNK = 2048  # Rows, whose distances to a panel stay in the second cache.
_GROUPS_PER_NEIGHBOUR = 3
_ROUNDING = 1 + 1e-12  # Sums in another order may differ by this factor.


def search_directly(
    X: NDArray, Y: NDArray, k: int, skip: NDArray, kind: Kind, advance: Advance | None
) -> Neighbours:
    """Neighbours and SQUARED or ABSOLUTE sums. Row i of X leaves out row `skip[i]` of Y."""
    (n, d), width, rows = Y.shape, panel_width(np.float64), converted(Y, np.float64)
    queries, found = rows if X is Y else converted(X, np.float64), empty_lists(len(X), k)
    tasks = plan(len(X), 2 * MULTIPLY_ADD * n * (d + 4) + 30 * SCALAR * k, multiple=width)
    n_threads = n_threads_for(tasks)
    scratch = (
        zeros_per_thread((n_threads, d, width), np.float64),
        empty_per_thread((n_threads, min(n, _CHUNK) + 2 * TILE_ROWS, width), np.float64),
        empty_per_thread((n_threads, k + 1, width), np.float64),
    )
    skip, step = read_only(skip, np.int64), -(-n // _CHUNK) * TILE_ROWS
    _search(tasks, queries, rows, skip, kind, step, scratch, found)
    if advance:
        advance(len(X))
    return found


@parallel_kernel
def _search(
    start: int,
    stop: int,
    thread: int,
    X: NDArray,
    Y: NDArray,
    skip: NDArray,
    kind: Kind,
    step: int,
    scratch: tuple[NDArray, ...],
    found: Neighbours,
) -> None:
    """A chunk has a tile at every `step` rows, so it is an even sample of a sorted table too."""
    panel, sums, least = slot_of(scratch, thread)
    for first in range(start, stop, panel.shape[1]):
        _begin(X, first, stop, panel, found)
        offset = 0
        while offset < step:
            n_sums = _measure(Y, offset, step, panel, kind, sums)
            if offset == 0:
                _bound(sums, n_sums, least)
            limits = v.load(least, (len(least) - 1, 0), v.wide(least)) * _ROUNDING
            limits = v.where(v.iota(limits) < stop - first, limits, -1.0)
            for at in range(n_sums):
                hits = v.bits(v.load(sums, (at, 0), limits) <= limits)
                while hits:
                    lane, hits = v.lowest_bit(hits), hits & (hits - 1)
                    i, row = first + lane, offset + at // TILE_ROWS * step + at % TILE_ROWS
                    if row != skip[i]:
                        # Squares are summed again, so that they are an index's to the bit.
                        cost = squared_distance(X, i, Y, row) if kind is None else sums[at, lane]
                        insert(found, i, row, cost)
                        least[-1, lane] = min(least[-1, lane], found.distances[i, -1])
            offset += TILE_ROWS


@inline
def _begin(X: NDArray, first: int, stop: int, panel: NDArray, found: Neighbours) -> None:
    for i in range(first, min(first + panel.shape[1], stop)):
        clear(found, i)
        for j in range(len(panel)):
            panel[j, i - first] = X[i, j]


@inline
def _measure(Y: NDArray, top: int, step: int, panel: NDArray, kind: Kind, sums: NDArray) -> int:
    n_sums = 0
    while top < len(Y):
        v.store_rows(sums, (n_sums, 0), distance_tile(Y, tile_rows(top, len(Y)), panel, kind))
        n_sums, top = n_sums + min(TILE_ROWS, len(Y) - top), top + step
    return n_sums


@inline
def _bound(sums: NDArray, n_sums: int, least: NDArray) -> None:
    """Sort the least of the groups' minima into `least`. Where they are too few, it is infinite."""
    n_groups, infinity = _GROUPS_PER_NEIGHBOUR * len(least), v.splat(v.wide(sums), np.inf)
    for rank in range(len(least)):
        v.store(least, (rank, 0), infinity)
    for group in range(min(n_groups, n_sums)):
        value, at = infinity, group
        while at < n_sums:
            value, at = v.minimum(v.load(sums, (at, 0), value), value), at + n_groups
        for rank in range(min(group + 1, len(least))):
            old = v.load(least, (rank, 0), value)
            v.store(least, (rank, 0), v.minimum(old, value))
            value = v.maximum(old, value)
