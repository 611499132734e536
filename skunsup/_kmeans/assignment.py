"""Each row's nearest centre, exactly, skipping what bounds rule out (Yinyang: Ding et al. 2015).

A row keeps an upper bound on the distance to its centre, and for each group of centres a lower
bound on the distances to the others. They are stored against the centres' odometers, so a row that
is skipped is not written to.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core import vectors as v
from skunsup._core.blocks import Block, read_only
from skunsup._core.distances import empty_like_block, lower_bounds, place_row, screen_error
from skunsup._core.jit import inline, kernel
from skunsup._core.products import TILE_ROWS, store_tile, tile_rows
from skunsup._kmeans.centres import ROUND_DOWN, ROUND_UP, Centres
from skunsup._kmeans.offsets import Sums, no_sums, squared_offset, tally

_LANES = v.REGISTER_BYTES // 4
_PANEL = 2 * _LANES
_BATCH_BYTES = 2**18  # Of rows that are searched together, and stay in the cache meanwhile.
_NO_WEIGHTS = np.empty(0)
_TINY = np.float32(1e-33)  # More than the screen loses to underflow.


class Bounds(NamedTuple):
    labels: NDArray  # (n_rows,) int32; -1 before the first assignment
    upper: NDArray  # (n_rows padded,) float32, less the centre's odometer
    lower: NDArray  # (n_groups, n_rows padded) float32, plus the group's odometer


class _Batch(NamedTuple):
    """Scratch space, with a slot for each row whose bounds have failed. Distances are squared."""

    row: NDArray  # Indices are unsigned, which spares numba's test for negative ones.
    queue: NDArray  # The slots that have to search the current group.
    home: NDArray  # The group of the row's old centre.
    winner: NDArray  # The nearest centre so far, by its place in the screen,
    low: NDArray  # which is at least this far,
    high: NDArray  # and at most this far.
    runner_up: NDArray  # A lower bound for the rest of the winner's group.
    reach: NDArray  # The upper bound from before the search, not squared.
    norms: NDArray


class _Heat(NamedTuple):
    """Scratch space for a few queued rows against one group."""

    screened: NDArray  # Lower bounds, for each row and centre.
    position: NDArray  # Where each row's least one is.
    first: NDArray
    second: NDArray


def no_bounds(block: Block, n_groups: int) -> Bounds:
    n_rows = block.shape[0]
    padded = n_rows + -n_rows % _LANES
    upper = np.full(padded, np.inf, np.float32)
    upper[n_rows:] = -np.inf
    return Bounds(np.full(n_rows, -1, np.int32), upper, np.zeros((n_groups, padded), np.float32))


def assign(
    block: Block, bounds: Bounds, weights: NDArray, centres: Centres, anchors: NDArray
) -> tuple[Sums, int]:
    """Update the labels. Return the change in the sums, and how many weighted rows have moved."""
    n_rows, n_features = block.shape
    size = min(n_rows, max(_BATCH_BYTES // (4 * n_features), 192), 768) + _LANES
    placed = empty_like_block(block, size, np.float32)
    integers, floats = np.empty((4, size + 1), np.uint32), np.empty((7, size + 1), np.float32)
    batch = _Batch(*integers[:3], np.empty(size + 1, np.int32), *floats[:5])
    n_tiles = max(1, min(8 // centres.group_panels, size // TILE_ROWS))
    screened = np.empty((n_tiles * TILE_ROWS, centres.group_panels * _PANEL), np.float32)
    heat = _Heat(screened, integers[3], floats[5], floats[6])
    sums = no_sums(len(centres.points) if len(weights) else 0, n_features)
    return sums, _assign(
        block, bounds, read_only(weights), centres, anchors, sums, batch, heat, placed
    )


def search(block: Block, centres: Centres) -> Bounds:
    """Assign rows that have no bounds yet, and keep no sums."""
    bounds = no_bounds(block, len(centres.group_travelled))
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
    batch: _Batch,
    heat: _Heat,
    placed: Block,
) -> int:
    n_moved = scanned = 0
    while scanned < X.shape[0]:
        scanned, n_slots = _fill_batch(bounds, centres, batch, scanned)
        for slot in range(n_slots):
            norm = place_row(X, batch.row[slot], centres.frame, placed, slot)
            batch.norms[slot] = norm if norm < 1e30 else np.nan  # NaN rules nothing out.
            batch.winner[slot], batch.low[slot], batch.high[slot] = -1, np.inf, np.inf
        for group in range(len(bounds.lower)):
            _search_group(X, placed, bounds, centres, batch, heat, n_slots, group)
        for slot in range(n_slots):
            i, new = batch.row[slot], centres.order[np.uint32(batch.winner[slot])]
            old, group = bounds.labels[i], centres.group_of[new]
            upper = math.sqrt(batch.high[slot]) * ROUND_UP
            bounds.upper[i] = upper - centres.travelled[new] * ROUND_DOWN
            travelled = centres.group_travelled[group]
            bounds.lower[group, i] = _stored_lower(batch.runner_up[slot], travelled)
            if new != old:
                bounds.labels[i] = new
                if len(weights) and weights[i] > 0:
                    n_moved += 1
                    tally(X, i, weights[i], anchors, new, sums)
                    if old >= 0:
                        tally(X, i, -weights[i], anchors, np.intp(old), sums)
    return n_moved


@inline
def _stored_lower(squared: Any, travelled: Any) -> Any:
    distance = math.sqrt(squared if squared > 0 else np.float32(0))
    return (distance + travelled) * ROUND_DOWN


@inline
def _fill_batch(bounds: Bounds, centres: Centres, batch: _Batch, start: int) -> tuple[int, int]:
    """Scan on from `start` for rows whose bounds fail. Return the next start and their number."""
    n_slots, n_rows = 0, len(bounds.labels)
    while start < n_rows and n_slots + _LANES < len(batch.row):
        labels = v.maximum(v.load_first(bounds.labels, start, n_rows - start), 0)
        reach = v.load(bounds.upper, start) + v.gather(centres.travelled, labels)
        lower = v.splat(reach, np.inf)
        for group in range(len(bounds.lower)):
            others = v.load(bounds.lower, (group, start)) - centres.group_travelled[group]
            lower = v.minimum(lower, others)
        failed = v.bits(lower <= reach)
        while failed:
            lane = v.lowest_bit(failed)
            failed &= failed - 1
            batch.row[n_slots] = start + lane
            n_slots += 1
        start += _LANES
    for slot in range(n_slots):
        i = batch.row[slot]
        batch.reach[slot] = bounds.upper[i] + centres.travelled[bounds.labels[i]]
        batch.home[slot] = centres.group_of[bounds.labels[i]]
    return start, n_slots


@inline
def _search_group(
    X: Block,
    placed: Block,
    bounds: Bounds,
    centres: Centres,
    batch: _Batch,
    heat: _Heat,
    n_slots: int,
    group: int,
) -> None:
    """Each stage is a loop of its own, so that no row waits for another's mispredicted branch."""
    n_queued, lower, travelled = 0, bounds.lower[group], centres.group_travelled[group]
    for slot in range(n_slots):
        may_win = lower[batch.row[slot]] - travelled <= batch.reach[slot]
        batch.queue[np.uint64(n_queued)] = slot
        n_queued += may_win | (batch.home[slot] == group)

    first_panel = group * centres.group_panels
    n_panels = min(centres.group_panels, len(centres.screen.panels) - first_panel)
    for start in range(0, n_queued, len(heat.screened)):
        slots = batch.queue[start : min(start + len(heat.screened), n_queued)]
        for r in range(0, len(slots), TILE_ROWS):
            q = tile_rows(r, len(slots))
            six = slots[q[0]], slots[q[1]], slots[q[2]], slots[q[3]], slots[q[4]], slots[q[5]]
            for panel in range(n_panels):
                tile = lower_bounds(placed, batch.norms, six, centres.screen, first_panel + panel)
                store_tile(heat.screened[r:], panel * _PANEL, tile)
        for r in range(len(slots)):
            best = _two_smallest(heat.screened[r], n_panels * _PANEL)
            heat.position[r], heat.first[r], heat.second[r] = best
        for r in range(len(slots)):
            _challenge(X, centres, batch, slots[r], heat, r, first_panel * _PANEL)
            lower[batch.row[slots[r]]] = _stored_lower(heat.first[r], travelled)


@inline
def _challenge(
    X: Block, centres: Centres, batch: _Batch, slot: int, heat: _Heat, r: int, offset: int
) -> None:
    """Let a group's nearest centre challenge a row's winner."""
    place, low, second = np.uint32(offset + heat.position[r]), heat.first[r], heat.second[r]
    norms = batch.norms[slot] + centres.screen.norms[place]
    high = low + np.float32(screen_error(X.shape[1])) * norms + _TINY
    wins, loses = (high < batch.low[slot]) & (high < second), low > batch.high[slot]
    target = slot if wins else np.uint32(len(batch.row) - 1)  # A spare slot saves a branch.
    batch.winner[target], batch.runner_up[target] = place, second
    batch.low[target], batch.high[target] = low, high
    if wins == loses:  # Too close for the screen to call.
        winner, least, limit = np.intp(batch.winner[slot]), np.inf, min(high, batch.high[slot])
        screened, order = heat.screened[r], centres.order
        for position in range(-1, min(len(screened), len(order) - offset)):
            rival = winner if position < 0 else offset + position
            if rival >= 0 and (position < 0 or not screened[position] > limit):
                k = order[rival]
                squared = squared_offset(X, batch.row[slot], centres.points, centres.norms, k)
                if squared < least or (squared == least and k < order[winner]):
                    winner, least = rival, squared
        if winner != batch.winner[slot]:
            batch.winner[slot], batch.runner_up[slot] = winner, low
        least *= centres.frame.scale * centres.frame.scale
        batch.low[slot], batch.high[slot] = least * ROUND_DOWN - _TINY, least * ROUND_UP + _TINY


@inline
def _two_smallest(values: NDArray, n: int) -> Any:
    """The position and value of the smallest, and the value of the next."""
    first, second = v.load(values, 0), v.splat(values, np.inf)
    starts = v.splat(np.int32, 0)
    for start in range(_LANES, n, _LANES):
        challenger = v.load(values, start)
        second = v.minimum(second, v.maximum(first, challenger))
        starts = v.where(challenger < first, start, starts)
        first = v.minimum(first, challenger)
    least = v.smallest(first)
    lane = v.lowest_bit(v.bits(first == least) | 1 << _LANES - 1)
    chosen = v.iota(starts) == lane
    return v.lane(starts, lane) + lane, least, v.smallest(v.where(chosen, second, first))
