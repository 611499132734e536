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
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.emitter import Vector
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
    shape = n_threads_for(tasks), d + min(n, _CHUNK) + 2 * TILE_ROWS + k + 2, width
    scratch = aligned_empty(shape, np.float64)
    skip, n_chunks = read_only(skip, np.int64), -(-n // _CHUNK)
    _search(tasks, queries, rows, skip, kind, n_chunks, scratch, found)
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
    n_chunks: int,
    scratch: NDArray,
    found: Neighbours,
) -> None:
    """Chunks take tiles in turn, so that the first is an even sample of a sorted table too."""
    (n, d), k, like = Y.shape, found.indices.shape[1], v.wide(scratch)
    panel, limits, least = (
        scratch[thread, :d],
        scratch[thread, d],
        scratch[thread, d + 1 :][: k + 1],
    )
    sums, step = scratch[thread, d + k + 2 :], n_chunks * TILE_ROWS
    for first in range(start, stop, v.lanes(like)):
        count = min(v.lanes(like), stop - first)
        for lane in range(v.lanes(like)):
            i = first + min(lane, count - 1)
            for j in range(d):
                panel[j, lane] = X[i, j]
            clear(found, i)
        for offset in range(0, step, TILE_ROWS):
            n_sums = 0
            for top in range(offset, n, step):
                v.store_rows(sums, (n_sums, 0), distance_tile(Y, tile_rows(top, n), panel, kind))
                n_sums += min(TILE_ROWS, n - top)
            if offset == 0:
                v.store(limits, 0, _bound(sums[:n_sums], least) * _ROUNDING)
            limit = v.where(v.iota(like) < count, v.load(limits, 0, like), -1.0)
            for at in range(n_sums):
                hits = v.bits(v.load(sums, (at, 0), like) <= limit)
                while hits:
                    lane, hits = v.lowest_bit(hits), hits & (hits - 1)
                    i, row = first + lane, offset + at // TILE_ROWS * step + at % TILE_ROWS
                    if row != skip[i]:
                        # Squares are summed again, so that they are an index's to the bit.
                        cost = squared_distance(X, i, Y, row) if kind is None else sums[at, lane]
                        insert(found, i, row, cost)
                        limits[lane] = min(limits[lane], found.distances[i, -1] * _ROUNDING)


@inline
def _bound(sums: NDArray, least: NDArray) -> Vector:
    """In each lane, a value with `len(least)` of the sums at or below it, or else infinity."""
    n_groups, infinity = _GROUPS_PER_NEIGHBOUR * len(least), v.splat(v.wide(sums), np.inf)
    for rank in range(len(least)):
        v.store(least, (rank, 0), infinity)
    for group in range(min(n_groups, len(sums))):
        value = infinity
        for at in range(group, len(sums), n_groups):
            value = v.minimum(v.load(sums, (at, 0), value), value)
        for rank in range(min(group + 1, len(least))):  # A sorted insertion.
            old = v.load(least, (rank, 0), value)
            v.store(least, (rank, 0), v.minimum(old, value))
            value = v.maximum(old, value)
    return v.load(least, (len(least) - 1, 0), infinity)
