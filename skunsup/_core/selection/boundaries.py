"""How far each row of two groups is from its nearest rows in its own group, and in the other."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of, zeros_per_thread
from skunsup._core.parallel.planner import STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline

MOST_A_SIDE = 300  # On average. Two sides with more rows are thinned by the same factor.
_MOST_NEAREST = 12
_CORE_RANK = 4
_MOST_LANES = 16


class Boundaries(NamedTuple):
    """Boundary b has its first side from `starts[2 b]`, and its second from `starts[2 b + 1]`.

    The other fields have an entry for each row of each side. They go by its k nearest rows on a
    side, where k is the root of the smaller side's size, up to 12.
    """

    starts: NDArray
    rows: NDArray
    margins: NDArray  # The mean distance to the other side, less that to its own.
    across: NDArray  # The least distance to the other side.
    spacings: NDArray  # The least distance within its own side.
    cores: NDArray  # The fourth least, or the k-th if k is less.


def measure_boundaries(points: NDArray, members: NDArray, sides: NDArray) -> Boundaries:
    """Side s of boundary b is `members[sides[b, s, 0] : sides[b, s, 1]]`. None is empty."""
    sizes = sides[:, :, 1] - sides[:, :, 0]
    thinned = sizes * np.minimum(MOST_A_SIDE / sizes.mean(axis=1, keepdims=True), 1)
    sizes = np.maximum(thinned, np.minimum(sizes, _MOST_NEAREST + 1)).astype(np.int64)
    starts, totals, d = np.append(0, sizes.cumsum()), sizes.sum(axis=1), points.shape[1]
    found = Boundaries(
        starts, np.empty(starts[-1], np.int64), *np.zeros((4, starts[-1]), np.float32)
    )
    tasks = plan(len(sides), totals @ totals / len(sides) * (2 + d / 8) * STREAMED)
    columns = zeros_per_thread((n_threads_for(tasks), d, totals.max() + _MOST_LANES), np.float32)
    nearest = zeros_per_thread((n_threads_for(tasks), 2 * _MOST_NEAREST, _MOST_LANES), np.float32)
    _measure(tasks, points, members, sides, found, columns, nearest)
    return found


@parallel_kernel
def _measure(
    start: int,
    stop: int,
    thread: int,
    points: NDArray,
    members: NDArray,
    sides: NDArray,
    found: Boundaries,
    all_columns: NDArray,
    all_nearest: NDArray,
) -> None:
    columns, nearest = slot_of(all_columns, thread), slot_of(all_nearest, thread)
    for b in range(start, stop):
        first = found.starts[2 * b]
        middle, end = found.starts[2 * b + 1] - first, found.starts[2 * b + 2] - first
        origin = members[sides[b, 0, 0]]  # A near one, as float32 has few digits.
        for i in range(end):
            side, rank, size = (0, i, middle) if i < middle else (1, i - middle, end - middle)
            row = members[
                sides[b, side, 0] + rank * (sides[b, side, 1] - sides[b, side, 0]) // size
            ]
            found.rows[first + i] = row
            for j in range(len(columns)):
                columns[j, i] = points[row, j] - points[origin, j]

        least = min(middle, end - middle)
        k = min(int(math.sqrt(least) + 0.5), _MOST_NEAREST, least - 1)
        for side in range(2 if k else 0):
            own, other = ((middle, end), (0, middle)) if side else ((0, middle), (middle, end))
            for i in range(own[0], own[1], v.lanes(columns)):
                place, count = first + i, own[1] - i
                total = _find_nearest(columns, i, other, k, nearest)
                v.store_first(found.across, place, count, v.load(nearest, (0, 0)))
                total -= _find_nearest(columns, i, own, k + 1, nearest)  # The first is itself.
                v.store_first(found.margins, place, count, total / k)
                v.store_first(found.spacings, place, count, v.load(nearest, (1, 0)))
                v.store_first(found.cores, place, count, v.load(nearest, (min(k, _CORE_RANK), 0)))


@inline
def _find_nearest(
    columns: NDArray, i: int, targets: tuple[int, int], k: int, nearest: NDArray
) -> Any:
    """For a vector of rows from i, put the k least distances in `nearest`, and return their sum."""
    farthest, total = v.splat(columns, np.inf), v.splat(columns, 0)
    for rank in range(k):
        v.store(nearest, (rank, 0), farthest)
    for target in range(targets[0], targets[1]):
        square = v.splat(columns, 0)
        for j in range(len(columns)):
            difference = v.load(columns, (j, i)) - columns[j, target]
            square = v.fma(difference, difference, square)
        if v.bits(square < farthest):
            for rank in range(k):  # An insertion sort, in every lane.
                held = v.load(nearest, (rank, 0))
                farthest, square = v.minimum(held, square), v.maximum(held, square)
                v.store(nearest, (rank, 0), farthest)
    for rank in range(k):
        distance = v.sqrt(v.load(nearest, (rank, 0)))
        v.store(nearest, (rank, 0), distance)
        total += distance
    return total
