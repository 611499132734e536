"""Each row's nearest centre, exactly, skipping what bounds rule out (Yinyang: Ding et al. 2015).

A row keeps an upper bound on the distance to its centre, and for each group of centres a lower
bound on the distances to the others. They are stored against the centres' odometers, so a row that
is skipped is not written to.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, read_only
from skunsup._core.parallel.threads import scratch
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline, kernel
from skunsup._kmeans import screening as s
from skunsup._kmeans.centres import ROUND_DOWN, ROUND_UP, Centres
from skunsup._kmeans.offsets import Sums, no_sums, tally
from skunsup._kmeans.screening import HEAT, LANES, TINY, Heat

_BATCH = 8192  # Rows that are searched together: enough to fill the heats of many groups.
_CACHED_BYTES = 2**19
_PRODUCTS_PER_CALL = 2**33  # Ctrl-C has to wait for a kernel to return.
_DECIDED = -np.inf
_NO_WEIGHTS = read_only(np.empty(0))
# For each pattern of half a register's lanes: the lanes that are set, and then their number.
_HALF = LANES // 2
_PATTERNS = np.arange(2**_HALF)[:, None] >> np.arange(_HALF) & 1
_SET_LANES = np.c_[np.argsort(-_PATTERNS, kind="stable"), _PATTERNS.sum(axis=1)].astype(np.int32)


class Bounds(NamedTuple):
    """Padded to whole vectors."""

    labels: NDArray  # int32; -1 before the first assignment
    upper: NDArray  # float32, less the centre's odometer
    lower: NDArray  # (n_groups, n_rows) float32, plus the group's odometer


class _Search(NamedTuple):
    """Scratch space for a batch of rows."""

    queue: NDArray  # The rows that have to search the current group.
    winner: NDArray  # The nearest centre so far.
    limits: NDArray  # The four rows named below.


# The old upper bound, or minus infinity where the bounds hold; the least and the most that the
# winner's squared distance can be; and a lower bound for the rest of the winner's group.
_REACH, _LOW, _HIGH, _RUNNER_UP = range(4)


def no_bounds(block: Block, n_groups: int) -> Bounds:
    n_rows = block.shape[0]
    floats = np.zeros((1 + n_groups, n_rows + -n_rows % LANES), np.float32)
    floats[0], floats[0, n_rows:] = np.inf, -np.inf
    return Bounds(np.full(floats.shape[1], -1, np.int32), floats[0], floats[1:])


def assign(
    block: Block, bounds: Bounds, weights: NDArray, centres: Centres, anchors: NDArray
) -> tuple[Sums, int]:
    """Update the labels. Return the change in the sums, and how many weighted rows have moved."""
    # One group fills its heats from few rows, which are then still in the cache to be summed.
    is_plain = len(bounds.lower) == 1 and isinstance(block, np.ndarray)
    batch = (
        HEAT * max(16, _CACHED_BYTES // (HEAT * block.shape[1] * block.itemsize))
        if is_plain
        else _BATCH
    )
    search = _search(min(batch, _BATCH) + LANES)
    sums = no_sums(len(anchors) if len(weights) else 0, block.shape[1])
    heat = s.make_heat(block, centres)
    step = _BATCH * max(1, _PRODUCTS_PER_CALL // (_BATCH * anchors.size))
    arguments = block, bounds, read_only(weights), centres, anchors, sums, search, heat
    n_rows, n_moved = block.shape[0], 0
    for start in range(0, n_rows, step):
        n_moved += _assign(*arguments, start, min(start + step, n_rows))
    return sums, n_moved


@scratch
def _search(size: int) -> _Search:
    limits = np.empty((4, size), np.float32)
    return _Search(np.empty(size, np.uint32), np.empty(size, np.int32), limits)


def first_bounds(block: Block, centres: Centres) -> Bounds:
    """Assign rows that have no bounds yet, and keep no sums."""
    bounds = no_bounds(block, centres.n_groups)
    assign(block, bounds, _NO_WEIGHTS, centres, centres.points)
    return bounds


@kernel
def _assign(
    X: Block,
    bounds: Bounds,
    weights: NDArray,
    centres: Centres,
    anchors: NDArray,
    sums: Sums,
    search: _Search,
    heat: Heat,
    begin: int,
    end: int,
) -> int:
    n_moved, batch = 0, len(search.winner) - LANES
    n_clusters, squared_scale = len(centres.points), centres.frame.scale * centres.frame.scale
    for start in range(begin, end, batch):
        stop = min(start + batch, end)
        _test_bounds(bounds, centres.travelled, search, start, stop)
        for group in range(len(bounds.lower)):
            first = group * centres.group_size
            last = min(first + centres.group_size, n_clusters)
            lower, travelled = bounds.lower[group], centres.travelled[n_clusters + group]
            n_queued = _queue(bounds.labels, lower, travelled, first, last, search, start, stop)
            for position in range(0, n_queued, HEAT):
                rows = search.queue[position : min(position + HEAT, n_queued)]
                ahead = position + HEAT
                upcoming = v.load_first(search.queue, ahead, n_queued - ahead, v.wide(rows))
                v.store(heat.slab.rows, HEAT, upcoming)
                norms = s.fill_products(X, rows, centres, first, last, heat)
                s.screen(norms, heat.slab.products, centres.framed_norms[first:last], heat.lanes)
                for r in range(len(rows)):
                    row = np.intp(rows[r])
                    slot, low = row - start, heat.lanes[s.LOW, r]
                    lower[rows[r]] = (heat.lanes[s.BOUND, r] + travelled) * ROUND_DOWN
                    limit = _challenge(search, slot, first, heat.lanes, r)
                    if limit != _DECIDED:
                        best = np.intp(search.winner[slot])
                        best, least = s.settle(X, row, centres, first, last, heat, r, best, limit)
                        _record(search, slot, best, least * squared_scale, low)
        for i in range(start, stop, LANES):
            winners = v.load(search.winner, i - start)
            if not v.bits(winners >= 0):
                continue
            moved = _renew_bounds(
                bounds, centres.travelled, centres.group_size, search, i, i - start
            )
            while moved and len(weights):
                row = i + v.lowest_bit(moved)
                moved &= moved - 1
                if weights[row] > 0:
                    n_moved += 1
                    old, new = np.intp(bounds.labels[row]), np.intp(search.winner[row - start])
                    tally(X, row, weights[row], anchors, new, sums)
                    if old >= 0:
                        tally(X, row, -weights[row], anchors, old, sums)
            v.store(bounds.labels, i, v.where(winners < 0, v.load(bounds.labels, i), winners))
    return n_moved


@inline
def _test_bounds(
    bounds: Bounds, travelled: NDArray, search: _Search, start: int, stop: int
) -> None:
    for i in range(start, stop, LANES):
        labels = v.load(bounds.labels, i)
        reach = v.load(bounds.upper, i) + v.gather(travelled, v.maximum(labels, 0))
        others = unknown = v.splat(reach, np.inf)
        for group in range(len(bounds.lower)):
            lower = v.load(bounds.lower, (group, i)) - travelled[group - len(bounds.lower)]
            others = v.minimum(others, lower)
        v.store(search.limits, (_REACH, i - start), v.where(others <= reach, reach, -np.inf))
        v.store(search.winner, i - start, v.splat(labels, -1))
        v.store(search.limits, (_LOW, i - start), unknown)
        v.store(search.limits, (_HIGH, i - start), unknown)


@inline
def _queue(
    labels: NDArray,
    lower: NDArray,
    travelled: float,
    first: int,
    last: int,
    search: _Search,
    start: int,
    stop: int,
) -> int:
    """List the rows in doubt whose centre is, or may have to be, in this group. No branches."""
    n_queued, like = 0, v.convert(v.splat(np.float64, 0.0), np.int32)
    for i in range(start, stop, LANES):
        reach, own = v.load(search.limits, (_REACH, i - start)), v.load(labels, i)
        is_home = (own >= first) & (own < last) & (reach > -np.inf)
        wanted = v.bits(is_home | (v.load(lower, i) - travelled <= reach))
        for half in range(0, LANES, _HALF):
            pattern = np.uint64(wanted >> half & (1 << _HALF) - 1)
            v.store(search.queue, n_queued, v.load(_SET_LANES, (pattern, 0), like) + (i + half))
            n_queued += _SET_LANES[pattern, _HALF]
    return n_queued


@inline
def _challenge(search: _Search, place: int, first: int, lanes: NDArray, r: int) -> float:
    """Let the group's nearest centre challenge a row's winner so far.

    Return `_DECIDED`, or where it is too close, the most that the least squared distance can be.
    """
    low, high, second = lanes[s.LOW, r], lanes[s.HIGH, r], lanes[s.SECOND, r]
    limits, slot, spare = search.limits, np.uint64(place), np.uint64(len(search.winner) - 1)
    wins, loses = (high < limits[_LOW, slot]) & (high < second), low > limits[_HIGH, slot]
    target = slot if wins else spare  # Writing to a spare slot saves a branch that is hard to call.
    search.winner[target] = first + np.intp(lanes[s.NEAREST, r])
    limits[_LOW, target], limits[_HIGH, target], limits[_RUNNER_UP, target] = low, high, second
    if wins != loses:
        return _DECIDED
    return limits[_HIGH, slot] if limits[_HIGH, slot] < high else high


@inline
def _record(search: _Search, slot: int, winner: int, squared: float, runner_up: float) -> None:
    """A winner that has been measured. `runner_up` holds if it is a new one."""
    if winner != search.winner[slot]:
        search.winner[slot], search.limits[_RUNNER_UP, slot] = winner, runner_up
    search.limits[_LOW, slot] = squared * ROUND_DOWN - TINY
    search.limits[_HIGH, slot] = squared * ROUND_UP + TINY


@inline
def _renew_bounds(
    bounds: Bounds, travelled: NDArray, group_size: int, search: _Search, i: int, slot: int
) -> int:
    """For the rows from i that were searched. Return those whose centre changed, as bits."""
    winners = v.load(search.winner, slot)
    own = v.gather(travelled, v.maximum(winners, 0))
    upper = v.sqrt(v.load(search.limits, (_HIGH, slot))) * ROUND_UP - own * ROUND_DOWN
    v.store(bounds.upper, i, v.where(winners < 0, v.load(bounds.upper, i), upper))
    runner_up = v.sqrt(v.maximum(v.load(search.limits, (_RUNNER_UP, slot)), 0.0))
    for group in range(len(bounds.lower)):
        first = group * group_size
        is_home = (winners >= first) & (winners < first + group_size)
        lower = (runner_up + travelled[group - len(bounds.lower)]) * ROUND_DOWN
        v.store(bounds.lower, (group, i), v.where(is_home, lower, v.load(bounds.lower, (group, i))))
    return v.bits((winners >= 0) & (winners != v.load(bounds.labels, i)))
