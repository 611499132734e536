"""Each row's nearest centre, skipping what bounds rule out (Yinyang k-means: Ding et al. 2015).

A row keeps an upper bound on the distance to its centre, and for each group of centres a lower
bound on the distances to the others. When centres move, the triangle inequality loosens the bounds
by their steps. They are stored net of the centres' cumulative drift, so that a skipped row is never
written to. All distances here are float32, in the centres' frame.
"""

import math
import threading
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.neighbors import screen as s
from skunsup._core.neighbors.nearest import measure_close_calls, two_least
from skunsup._core.neighbors.screen import TILE, Screen, Workspace
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of, zeros_per_thread
from skunsup._core.parallel.threads import allowed_threads
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline
from skunsup._kmeans.centres import ROUND_DOWN, ROUND_UP, Centres
from skunsup._kmeans.sums import tally

_TINY = np.float32(1e-30)
_SHARE_SEARCHED = 1 / 6  # Of the pairs of a row and a group, in a typical iteration.
_LANES = TILE // 2
# For each pattern of half a register's lanes: the lanes that are set, and then their number.
_HALF = _LANES // 2
_PATTERNS = np.arange(2**_HALF)[:, None] >> np.arange(_HALF) & 1
_SET_LANES = np.c_[np.argsort(-_PATTERNS, kind="stable"), _PATTERNS.sum(axis=1)].astype(np.int32)


class Bounds(NamedTuple):
    """Padded to whole vectors on every processor."""

    labels: NDArray  # int32; -1 before the first assignment
    upper: NDArray  # Less the centre's drift.
    lower: NDArray  # (n_groups, n_rows), plus the group's drift


class _Search(NamedTuple):
    """Scratch space for the rows of one task."""

    queue: NDArray  # The rows that have to search the current group.
    winners: NDArray  # Each row's nearest centre so far, or -1.
    limits: NDArray  # (4, n_rows), named below
    results: NDArray  # (4, TILE), named below: what the screen found in the current group
    nearest: NDArray  # (TILE,) The group's nearest centre.


# Bounds on the distance to the nearest centre, and a lower bound for the rest of its group.
_LOW, _HIGH, _RUNNER_UP = range(3)
_OLD_UPPER = 3  # Of the limits. Minus infinity for a row whose label cannot have changed.
_NEW_LOWER = 3  # Of the results.


def no_bounds(block: Block, n_groups: int) -> Bounds:
    n_rows = block.shape[0]
    floats = np.zeros((1 + n_groups, n_rows + -n_rows % s.PANEL_MULTIPLE), np.float32)
    floats[0], floats[0, n_rows:] = np.inf, -np.inf
    return Bounds(np.full(floats.shape[1], -1, np.int32), floats[0], floats[1:])


class Assigner(threading.local):
    """The assignment step for centres that move in place. It plans and allocates only once.

    What it keeps is laid out for this processor and thread, so a pickle leaves that out.
    """

    def __init__(self, centres: Centres) -> None:
        self._centres, self._prepared_for = centres, tuple[object, ...]()

    def __reduce__(self) -> tuple[type, tuple[Centres]]:
        return Assigner, (self._centres,)

    def __call__(
        self, block: Block, bounds: Bounds, weights: NDArray, anchors: NDArray
    ) -> NDArray | None:
        """Update the labels and bounds. Return the change in the clusters' sums, if any."""
        if self._prepared_for != (sizes := (block.shape, allowed_threads())):
            self._prepare(block, len(bounds.labels))
            self._prepared_for = sizes
        self._fill_screen()
        s.forget_rows(self._workspaces)
        counts, previous = self._counts, self._previous
        _assign(self._tasks, block, bounds, *self._arguments, previous, counts)
        if n_changed := sum(counts.tolist()):
            return tally(block, bounds.labels, weights, anchors, previous, n_changed)
        return None

    def _prepare(self, block: Block, n_labels: int) -> None:
        points, numbers, frame, group_size, drift = self._centres
        screen, self._fill_screen = s.blank_screen(points, block, frame)
        self._tasks = tasks = s.plan_rows(block, len(points), share=_SHARE_SEARCHED)
        n_threads, size = n_threads_for(tasks), tasks.size + TILE
        self._workspaces = s.make_workspaces(block, screen, n_threads, group_size, tasks.size)
        searches = _Search(
            empty_per_thread((n_threads, size), np.uint32),
            empty_per_thread((n_threads, size), np.int32),
            empty_per_thread((n_threads, 4, size), np.float32),
            zeros_per_thread((n_threads, 4, TILE), np.float32),
            zeros_per_thread((n_threads, TILE), np.int32),
        )
        self._arguments = screen, numbers, group_size, drift, self._workspaces, searches, tasks.size
        self._previous, self._counts = np.empty(n_labels, np.int32), np.empty(tasks.n_tasks, int)


@parallel_kernel
def _assign(
    start: int,
    stop: int,
    thread: int,
    X: Block,
    bounds: Bounds,
    screen: Screen,
    numbers: NDArray,
    group_size: int,
    drift: NDArray,
    workspaces: Workspace,
    searches: _Search,
    task_size: int,
    previous: NDArray,
    counts: NDArray,
) -> None:
    work, search = slot_of(workspaces, thread), slot_of(searches, thread)
    _test_bounds(bounds, drift, search, start, stop)
    if screen.factors.ndim == 3:  # Long rows: read all that are in doubt, in order.
        n_queued = _queue_rows(
            bounds.labels,
            bounds.lower[0],
            np.float32(-np.inf),
            -1,
            len(numbers),
            search,
            start,
            stop,
        )
        s.prepare_rows(X, search.queue[:n_queued], screen.factors, screen.frame, work)
    for group in range(len(bounds.lower)):
        first, last = group * group_size, min((group + 1) * group_size, len(numbers))
        lower, group_drift = bounds.lower[group], drift[len(numbers) + group]
        n_queued = _queue_rows(bounds.labels, lower, group_drift, first, last, search, start, stop)
        for top in range(0, n_queued, TILE):
            rows, ahead = search.queue[top : min(top + TILE, n_queued)], top + TILE
            upcoming = v.load_first(search.queue, ahead, n_queued - ahead, v.wide(rows))
            v.store(work.tile.rows, TILE, upcoming)
            errors = s.screen_tile(X, rows, screen, first, last, work)
            nearest, least, second = two_least(screen, work, first, last)
            low, high = s.lower_bound(least, errors), s.upper_bound(least, errors)
            v.store(search.results, (_LOW, 0), low)
            v.store(search.results, (_HIGH, 0), high)
            v.store(search.results, (_RUNNER_UP, 0), s.lower_bound(second, errors))
            v.store(search.results, (_NEW_LOWER, 0), (low + group_drift) * ROUND_DOWN)
            v.store(search.nearest, 0, nearest)
            for r in range(len(rows)):
                slot, lower[rows[r]] = np.uint64(rows[r] - start), search.results[_NEW_LOWER, r]
                if not _screen_decides(search, slot, r):
                    limit = v.minimum(v.splat(high, search.limits[_HIGH, slot]), high)
                    threshold, rival = v.lane(s.threshold(limit, errors), r), search.winners[slot]
                    winner, squared = measure_close_calls(
                        X, np.intp(rows[r]), screen, numbers, first, last, work, r, threshold,
                        np.intp(rival),
                    )  # fmt: skip
                    distance = math.sqrt(squared) * screen.frame.scale
                    _record(search, slot, winner, distance, search.results[_LOW, r])
    counts[start // task_size] = _renew_bounds(
        bounds, drift, group_size, search, previous, start, stop
    )


@inline
def _test_bounds(bounds: Bounds, drift: NDArray, search: _Search, start: int, stop: int) -> None:
    """A row keeps its label if its upper bound is below all its lower bounds."""
    n_clusters = len(drift) - len(bounds.lower)
    for i in range(start, stop, _LANES):
        labels = v.load(bounds.labels, i)
        upper = v.load(bounds.upper, i) + v.gather(drift, v.maximum(labels, 0))
        least = unknown = v.splat(upper, np.inf)
        for group in range(len(bounds.lower)):
            least = v.minimum(least, v.load(bounds.lower, (group, i)) - drift[n_clusters + group])
        v.store(search.limits, (_OLD_UPPER, i - start), v.where(least <= upper, upper, -np.inf))
        v.store(search.winners, i - start, v.splat(labels, -1))
        v.store(search.limits, (_LOW, i - start), unknown)
        v.store(search.limits, (_HIGH, i - start), unknown)


@inline
def _queue_rows(
    labels: NDArray,
    lower: NDArray,
    drift: float,
    first: int,
    last: int,
    search: _Search,
    start: int,
    stop: int,
) -> int:
    """List the rows in doubt whose centre is, or may have to be, in this group. No branches."""
    n_queued, like = 0, v.convert(v.splat(np.float64, 0.0), np.int32)
    for i in range(start, stop, _LANES):
        upper, own = v.load(search.limits, (_OLD_UPPER, i - start)), v.load(labels, i)
        is_own_group = (own >= first) & (own < last) & (upper > -np.inf)
        wanted = v.bits(is_own_group | (v.load(lower, i) - drift <= upper))
        for half in range(0, _LANES, _HALF):
            pattern = np.uint64(wanted >> half & (1 << _HALF) - 1)
            v.store(search.queue, n_queued, v.load(_SET_LANES, (pattern, 0), like) + (i + half))
            n_queued += _SET_LANES[pattern, _HALF]
    return n_queued


@inline
def _screen_decides(search: _Search, slot: int, lane: int) -> bool:
    """Whether the group's nearest centre clearly beats a row's winner so far, or clearly loses."""
    limits, results = search.limits, search.results
    low, high, second = results[_LOW, lane], results[_HIGH, lane], results[_RUNNER_UP, lane]
    wins, loses = (high < limits[_LOW, slot]) & (high < second), low > limits[_HIGH, slot]
    # A loser is written to a spare slot, which saves a branch that is hard to predict.
    target = slot if wins else np.uint64(len(search.winners) - 1)
    search.winners[target] = search.nearest[lane]
    limits[_LOW, target], limits[_HIGH, target], limits[_RUNNER_UP, target] = low, high, second
    return wins != loses


@inline
def _record(search: _Search, slot: int, winner: int, distance: float, runner_up: float) -> None:
    """A winner that has been measured. `runner_up` holds if it is a new one."""
    if winner != search.winners[slot]:
        search.winners[slot], search.limits[_RUNNER_UP, slot] = winner, runner_up
    search.limits[_LOW, slot] = distance * ROUND_DOWN - _TINY
    search.limits[_HIGH, slot] = distance * ROUND_UP + _TINY


@inline
def _renew_bounds(
    bounds: Bounds,
    drift: NDArray,
    group_size: int,
    search: _Search,
    previous: NDArray,
    start: int,
    stop: int,
) -> int:
    """Store the labels and bounds of the rows that searched. Return how many labels changed."""
    n_clusters, n_changed = len(drift) - len(bounds.lower), v.splat(previous, 0)
    for i in range(start, stop, _LANES):
        winners, labels = v.load(search.winners, i - start), v.load(bounds.labels, i)
        v.store(previous, i, labels)
        searched = winners >= 0
        if not v.bits(searched):
            continue
        v.store(bounds.labels, i, v.where(searched, winners, labels))
        n_changed = v.where(searched & (winners != labels), n_changed + 1, n_changed)
        own_drift = v.gather(drift, v.maximum(winners, 0))
        upper = v.load(search.limits, (_HIGH, i - start)) * ROUND_UP - own_drift * ROUND_DOWN
        v.store(bounds.upper, i, v.where(searched, upper, v.load(bounds.upper, i)))
        runner_up = v.load(search.limits, (_RUNNER_UP, i - start))
        for group in range(len(bounds.lower)):
            is_own = (winners >= group * group_size) & (winners < (group + 1) * group_size)
            lower, at = (runner_up + drift[n_clusters + group]) * ROUND_DOWN, (group, i)
            v.store(bounds.lower, at, v.where(is_own, lower, v.load(bounds.lower, at)))
    return v.total(n_changed)
