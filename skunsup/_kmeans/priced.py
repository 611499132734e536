"""Each row's cheapest centre, argmin_k |x - c_k|^2 + price_k, exactly."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block
from skunsup._core.linalg.transposed_tiles import line_up
from skunsup._core.neighbors import screen as s
from skunsup._core.neighbors.nearest import exact_square
from skunsup._core.neighbors.screen import TILE, Errors, Screen, Workspace
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of, used_slots
from skunsup._core.parallel.planner import STREAMED
from skunsup._core.simd import vectors as v
from skunsup._core.simd.emitter import Vector
from skunsup._core.simd.jit import inline

_ROUNDING = 1e-6  # More than a few float32 operations lose.


class Margins(NamedTuple):
    """Lower bounds, in float32 and in the frame, on what a row would pay more at another centre."""

    of_rows: NDArray  # (n_rows,) At any other centre.
    of_pairs: NDArray  # (K, K) For any row of one cluster, at the centre of another.


def write_cheapest(X: Block, screen: Screen, prices: NDArray, out: NDArray) -> float:
    """Like `write_nearest`, with a price added to each point's squared distances."""
    return _search(X, screen, prices, out, 0)[0]


def cheapest_with_margins(X: Block, screen: Screen, prices: NDArray) -> tuple[NDArray, Margins]:
    labels = np.empty(X.shape[0], np.int32)
    return labels, _search(X, screen, prices, labels, len(prices))[1]


def _search(
    X: Block, screen: Screen, prices: NDArray, out: NDArray, side: int
) -> tuple[float, Margins]:
    tasks = s.plan_rows(X, len(prices), cost=2 * STREAMED * len(prices))
    n_threads, framed = n_threads_for(tasks), prices * screen.frame.scale * screen.frame.scale
    rounded = (framed + np.outer([-_ROUNDING, _ROUNDING], abs(framed))).astype(np.float32)
    workspaces = s.make_workspaces(X, screen, n_threads, len(prices))
    of_rows, totals = np.empty(len(out), np.float32), np.zeros(n_threads)
    of_pairs = empty_per_thread((n_threads, side, side + -side % s.PANEL_MULTIPLE), np.float32)
    used_slots(of_pairs).fill(np.inf)
    _write_cheapest(tasks, X, screen, prices, rounded, workspaces, out, of_rows, of_pairs, totals)
    return totals.sum(), Margins(of_rows, used_slots(of_pairs).min(axis=0)[:, :side])


@parallel_kernel
def _write_cheapest(
    start: int,
    stop: int,
    thread: int,
    X: Block,
    screen: Screen,
    prices: NDArray,
    rounded_prices: NDArray,
    workspaces: Workspace,
    out: NDArray,
    row_margins: NDArray,
    pair_margins: NDArray,
    totals: NDArray,
) -> None:
    work, n_points = slot_of(workspaces, thread), len(prices)
    lows, pairs, total = work.tile.products, slot_of(pair_margins, thread), 0.0
    for top in range(start, stop, TILE):
        n_rows = line_up(work.tile, top, stop)
        errors = s.screen_tile(X, work.tile.rows[:n_rows], screen, 0, n_points, work)
        is_row = v.iota(errors.norms) < n_rows
        total += v.total(v.where(is_row, errors.norms, 0.0))
        cheapest, high, second = _bound_costs(screen, work, errors, rounded_prices)
        v.store_first(out, top, n_rows, cheapest)
        v.store_first(row_margins, top, n_rows, v.maximum(second - high, 0.0))
        doubtful = v.bits(~(second > high) & is_row)
        while doubtful:
            r, least = v.lowest_bit(doubtful), np.inf
            doubtful &= doubtful - 1
            for k in range(n_points):
                if not lows[k, r] > v.lane(high, r):
                    cost = exact_square(X, top + r, screen.points, screen.norms, k) + prices[k]
                    if cost < least:
                        out[top + r], least = k, cost
        if len(pairs):
            v.store(work.lanes, (0, 0), high)
            _lower_pair_margins(lows, work.lanes[0], out[top : top + n_rows], pairs)
    totals[thread] += total


@inline
def _lower_pair_margins(lows: NDArray, highs: NDArray, labels: NDArray, pairs: NDArray) -> None:
    """pairs[label of row r, k] = min(itself, lows[k, r] - highs[r])"""
    side = v.lanes(lows)
    for top in range(0, len(labels), side):
        for k in range(0, len(pairs), side):
            by_row = v.load_transposed(lows, (k, top))
            for r in range(side):
                if top + r < len(labels):
                    at = labels[top + r], k
                    margins = v.maximum(by_row[r] - highs[top + r], 0.0)
                    v.store(pairs, at, v.minimum(margins, v.load(pairs, at)))


@inline
def _bound_costs(
    screen: Screen, work: Workspace, errors: Errors, rounded_prices: NDArray
) -> tuple[Vector, ...]:
    """Replace the tile's products by lower bounds on the costs.

    Return each row's point of least bound, an upper bound on its least cost, and the next bound.
    """
    # Bounds that need no root, by 2 * shift * distance <= share * distance^2 + shift^2 / share.
    share = 2 * screen.displacement + _ROUNDING
    relative = errors.relative + 1.2 * share
    absolute = (errors.absolute + errors.shift * errors.shift * (1 / share)) * (1 + 2 * share)
    least = second = high = v.splat(errors.norms, np.inf)
    cheapest = v.splat(v.convert(least, np.int32), 0)
    for k in range(rounded_prices.shape[1]):
        squares = s.screened(screen, work, 0, k) + errors.norms
        error = v.fma(squares, relative, absolute)
        low = squares - error + rounded_prices[0, k]
        v.store(work.tile.products, (k, 0), low)
        high = v.minimum(high, squares + error + rounded_prices[1, k])
        second = v.minimum(second, v.maximum(least, low))
        cheapest = v.where(low < least, k, cheapest)
        least = v.minimum(least, low)
    return cheapest, high, second
