"""Each row's nearest point, exactly: the screen decides, and close calls are measured."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, entry, is_dense
from skunsup._core.linalg.transposed_tiles import line_up
from skunsup._core.metrics.euclidean import squared_distance
from skunsup._core.neighbors import screen as s
from skunsup._core.neighbors.screen import TILE, Screen, Workspace
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of
from skunsup._core.simd import vectors as v
from skunsup._core.simd.emitter import Vector
from skunsup._core.simd.jit import by_type, inline


def write_nearest(X: Block, screen: Screen, out: NDArray) -> float:
    """Write the index of each row's nearest point to the int32 `out`; the lowest, in a tie.

    Return the rows' sum of squares in the frame, which shows whether they need checking.
    """
    tasks, n_points = s.plan_rows(X, len(screen.points)), len(screen.points)
    workspaces = s.make_workspaces(X, screen, n_threads_for(tasks), n_points)
    totals = np.zeros(n_threads_for(tasks))
    _write_nearest(tasks, X, screen, np.arange(n_points), workspaces, out, totals)
    return totals.sum()


@parallel_kernel
def _write_nearest(
    start: int,
    stop: int,
    thread: int,
    X: Block,
    screen: Screen,
    ranks: NDArray,
    workspaces: Workspace,
    out: NDArray,
    totals: NDArray,
) -> None:
    work, n_points = slot_of(workspaces, thread), len(ranks)
    all_norms = v.wide(np.float32)
    for top in range(start, stop, TILE):
        rows = work.tile.rows[: line_up(work.tile, top, stop)]
        errors = s.screen_tile(X, rows, screen, 0, n_points, work)
        nearest, least, second = two_least(screen, work, 0, n_points)
        v.store_first(out, top, len(rows), nearest)
        is_row = v.iota(least) < len(rows)
        all_norms += v.where(is_row, errors.norms, 0.0)
        limits = s.threshold(s.upper_bound(least, errors), errors)
        doubtful = v.bits(~(second > limits) & is_row)
        while doubtful:
            r = v.lowest_bit(doubtful)
            doubtful &= doubtful - 1
            out[top + r], _ = measure_close_calls(
                X, top + r, screen, ranks, 0, n_points, work, r, v.lane(limits, r), -1
            )
    totals[thread] += v.total(all_norms)


@inline
def two_least(screen: Screen, work: Workspace, first: int, stop: int) -> tuple[Vector, ...]:
    """After `screen_tile`: for each row, the point of least value, that value, and the next."""
    least = second = v.splat(v.wide(np.float32), np.inf)
    nearest = v.splat(v.convert(least, np.int32), first)
    for k in range(first, stop):
        values = s.screened(screen, work, first, k)
        second = v.minimum(second, v.maximum(least, values))
        nearest = v.where(values < least, k, nearest)
        least = v.minimum(least, values)
    return nearest, least, second


@inline
def measure_close_calls(
    X: Block,
    i: int,
    screen: Screen,
    ranks: NDArray,
    first: int,
    stop: int,
    work: Workspace,
    lane: int,
    threshold: float,
    rival: int,
) -> tuple[int, float]:
    """Row i's nearest point and squared distance, of those not screened above the threshold.

    A `rival` from outside the range competes too, unless it is -1. The lowest rank wins a tie.
    """
    winner, least = rival, np.inf
    for k in range(first - (rival >= 0), stop):
        if k >= first and work.tile.products[k - first, lane] + screen.framed_norms[k] > threshold:
            continue
        point = rival if k < first else k
        squared = exact_square(X, i, screen.points, screen.norms, point)
        if winner < 0 or squared < least or (squared == least and ranks[point] < ranks[winner]):
            winner, least = point, squared
    return winner, least


@by_type
def exact_square(X: Block, i: int, points: NDArray, norms: NDArray, k: int) -> Callable[..., float]:
    """The squared distance from row i to point k, in float64. Sparse rows need the `norms`."""

    def sparse(X: Block, i: int, points: NDArray, norms: NDArray, k: int) -> float:
        stored, unstored = 0.0, norms[k]
        for position in range(X.indptr[i], X.indptr[i + 1]):
            j, value = entry(X, i, position)
            y = np.float64(points[k, j])
            stored, unstored = stored + (value - y) * (value - y), unstored - y * y
        if not stored + unstored < 1e-4 * norms[k]:
            return stored + unstored
        position = X.indptr[i]  # The subtraction has cancelled, so visit every column.
        for column in range(X.shape[1]):
            if position < X.indptr[i + 1] and X.indices[position] == column:
                position += 1
            else:
                stored += np.float64(points[k, column]) ** 2
        return stored

    if is_dense(X):
        return lambda X, i, points, norms, k: squared_distance(X, i, points, k)
    return sparse
