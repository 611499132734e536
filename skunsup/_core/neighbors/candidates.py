"""Nearest neighbours among wide points that move or join groups, from short lists of candidates.

Each point a has a sorted list of candidates, with lower bounds on their costs, and a radius. For
every point b of another group,

    cost(a, b) >= min(radius[a], the least bound of a candidate that b stands for).

So a search measures a few candidates, and is conclusive if the best lies within the radius. If it
does not, the list is refilled by one pass over the quantised points. See `cost_bounds.py`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.products import TILE_ROWS, prefetch_row, tile_rows
from skunsup._core.neighbors import quantised
from skunsup._core.neighbors.cost_bounds import (
    ADDEND,
    FLOAT32_SLACK,
    STEP,
    BoundedPoints,
    exact_cost,
    requantise_all,
)
from skunsup._core.neighbors.costs import GROUP, OFFSET, WEIGHT
from skunsup._core.neighbors.lists import Neighbours, clear, empty_lists, insert
from skunsup._core.neighbors.screen import TILE
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import empty_per_thread, slot_of, zeros_per_thread
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import inline

LIST_LENGTH = 16
_TIE = 1 + 2.0**-46  # Costs that differ by less are equal, but for float64's rounding.
_PREFETCHED = 64  # Entries of a candidate. The processor fetches the rest as it reads.
_PANELS_TOGETHER = 4  # Of queries, which share one reading of the points.
_FEWEST_TASKS, _FEWEST_TARGETS = 64, 512  # Few queries share out the points instead.
_WEIGHT, _GROUP, _RADIUS, _BOUND = range(ADDEND + 1, ADDEND + 5)  # Rows of a panel's lanes.


class Candidates(NamedTuple):
    bounded: BoundedPoints
    parents: NDArray  # A union-find forest: each root stands for the points that it has absorbed.
    lists: Neighbours  # Their distances are the bounds: infinite where there is no candidate.
    radii: NDArray
    has_moved: NDArray  # Since it was quantised.


def make_candidates(bounded: BoundedPoints) -> Candidates:
    """With empty lists."""
    lists = empty_lists(n := len(bounded.points), LIST_LENGTH)
    lists.distances[:, 0] = np.inf
    return Candidates(bounded, np.arange(n), lists, np.zeros(n), np.zeros(n, bool))


def start_lists(state: Candidates, nearest: Neighbours) -> None:
    """From each point's nearest others and their squared distances, which bound REACHABILITY."""
    k, offsets = min(nearest.indices.shape[1], LIST_LENGTH), state.bounded.terms[:, OFFSET, None]
    state.lists.indices[:, :k], state.lists.distances[:, k:] = nearest.indices[:, :k], np.inf
    np.maximum(nearest.distances[:, :k], offsets, out=state.lists.distances[:, :k])
    state.radii[:] = state.lists.distances[:, k - 1]


def nearest_candidates(state: Candidates, queries: NDArray) -> tuple[NDArray, NDArray]:
    """Each query's nearest neighbour and its cost or, if its list cannot tell, -1 and a bound."""
    found, costs = np.empty(len(queries), np.int64), np.empty(len(queries))
    _measure_lists(plan(len(queries), 3 * _measuring_cost(state)), state, queries, found, costs)
    return found, costs


def refill_and_search(state: Candidates, queries: NDArray) -> tuple[NDArray, NDArray]:
    """Each query's nearest neighbour and its cost, from a new list."""
    _refill(state, queries, is_exact=False)
    found, costs = nearest_candidates(state, queries)
    if len(close := np.flatnonzero(found < 0)):  # The whole list is within the screen's error.
        _refill(state, queries[close], is_exact=True)
        found[close], costs[close] = nearest_candidates(state, queries[close])
    return found, costs


def join_lists(state: Candidates, first: NDArray, second: NDArray) -> None:
    """After each of `second` has moved, and become the parent of one of `first`.

    Its radius must already bound the costs of the points that were in neither list.
    """
    tasks = plan(len(first), 2 * LIST_LENGTH * _measuring_cost(state))
    _join_lists(tasks, state, first, second, np.empty((len(first), 2 * LIST_LENGTH), np.int32))


def _measuring_cost(state: Candidates) -> float:
    """Most candidates miss the cache."""
    return 100 * SCALAR + 2 * STREAMED * state.bounded.points.shape[1]


@inline
def _root(state: Candidates, b: int) -> int:
    """Without path halving, as threads share the forest."""
    while state.parents[b] != b:
        b = state.parents[b]
    return b


@parallel_kernel
def _measure_lists(
    start: int,
    stop: int,
    thread: int,
    state: Candidates,
    queries: NDArray,
    found: NDArray,
    costs: NDArray,
) -> None:
    """Measure the first candidate and move it to its place, until the first is the nearest."""
    for i in range(start, stop):
        a = queries[i]
        candidates, bounds = state.lists.indices[a], state.lists.distances[a]
        nearest, best, radius = -1, np.inf, state.radii[a] * _TIE
        while bounds[0] < best and bounds[0] <= radius:
            b, k = _root(state, np.int64(candidates[0])), 0
            cost = best if b == nearest else exact_cost(state.bounded, a, b)
            while k + 1 < LIST_LENGTH and bounds[k + 1] < cost:
                candidates[k], bounds[k], k = candidates[k + 1], bounds[k + 1], k + 1
            candidates[k], bounds[k] = b, cost
            if cost < best:
                nearest, best = b, cost
        found[i], costs[i] = (nearest, best) if best <= radius else (-1, state.radii[a])


@parallel_kernel
def _join_lists(
    start: int,
    stop: int,
    thread: int,
    state: Candidates,
    first: NDArray,
    second: NDArray,
    all_roots: NDArray,
) -> None:
    lists, points, like = state.lists, state.bounded.points, v.splat(all_roots, 0)
    for i in range(start, stop):
        union, roots, count = second[i], all_roots[i], 0
        for part in (first[i], union):
            for k in range(LIST_LENGTH):
                if lists.distances[part, k] == np.inf:
                    break
                b, repeats = _root(state, np.int64(lists.indices[part, k])), 0
                prefetch_row(points, b, 0, min(points.shape[1], _PREFETCHED))
                v.prefetch(state.bounded.terms, (b, 0))
                for m in range(0, 2 * LIST_LENGTH, v.lanes(like)):
                    repeats |= v.bits(v.load(roots, m) == b) << m
                roots[count] = b
                count += repeats & (1 << count) - 1 == 0
        clear(lists, union)
        for b in roots[:count]:
            insert(lists, union, b, exact_cost(state.bounded, union, np.int64(b)))
        state.radii[union] = min(state.radii[union], lists.distances[union, -1])


def _refill(state: Candidates, queries: NDArray, *, is_exact: bool) -> None:
    """List the points of least bound or, if `is_exact`, of least cost."""
    (n, d), n_words = state.bounded.points.shape, quantised.n_words(state.bounded.points.shape[1])
    targets = np.flatnonzero(state.parents == np.arange(n))
    requantise_all(state.bounded, targets[state.has_moved[targets]])
    state.has_moved[:] = False

    # A task screens some panels of queries against one part of the targets.
    n_panels = -(-len(queries) // TILE)
    size = TILE * min(-(-n_panels // (2 * _FEWEST_TASKS)), _PANELS_TOGETHER)
    n_parts = max(1, min(_FEWEST_TASKS // n_panels, len(targets) // _FEWEST_TARGETS))
    pair_cost = MULTIPLY_ADD * (d / 4 + 16)
    tasks = plan(-(-len(queries) // size) * n_parts, size * len(targets) / n_parts * pair_cost)
    shape = n_threads_for(tasks), size // TILE
    panels = empty_per_thread((*shape, n_words, TILE), quantised.WORD)
    lanes = zeros_per_thread((*shape, _BOUND + 1, TILE), np.float32)
    parts = empty_lists(len(queries) * n_parts, LIST_LENGTH)
    _screen(tasks, state.bounded, queries, targets, n_parts, is_exact, panels, lanes, parts)
    _merge_parts(plan(len(queries), 8 * SCALAR * LIST_LENGTH * n_parts), state, queries, parts)


@parallel_kernel
def _screen(
    start: int,
    stop: int,
    thread: int,
    bounded: BoundedPoints,
    queries: NDArray,
    targets: NDArray,
    n_parts: int,
    is_exact: bool,
    all_panels: NDArray,
    all_lanes: NDArray,
    parts: Neighbours,
) -> None:
    """The list of query i among part p of the targets is number `i * n_parts + p`."""
    (panels, lanes), like = slot_of((all_panels, all_lanes), thread), v.wide(np.float32)
    size, squared_scale = len(panels) * TILE, bounded.frame.scale * bounded.frame.scale
    for task in range(start, stop):
        first, part = task // n_parts * size, task % n_parts
        own = queries[first : first + size]
        _lay_across_lanes(bounded, own, panels, lanes)
        for i in range(first, first + len(own)):
            clear(parts, i * n_parts + part)
        end = (part + 1) * len(targets) // n_parts
        for top in range(part * len(targets) // n_parts, end, TILE_ROWS):
            t0, t1, t2, t3, t4, t5 = tile_rows(top, end)
            rows = targets[t0], targets[t1], targets[t2], targets[t3], targets[t4], targets[t5]
            for p in range((len(own) + TILE - 1) // TILE):
                products, ours = quantised.word_products(bounded.words, rows, panels[p]), lanes[p]
                for r in range(min(TILE_ROWS, end - top)):
                    b = np.uint64(rows[r])
                    scaled = v.convert(products[r], like) * v.load(ours, (STEP, 0), like)
                    addends = v.load(ours, (ADDEND, 0), like) + bounded.factors[b, ADDEND]
                    bounds = v.fma(scaled, -bounded.factors[b, STEP], addends)
                    weights = v.load(ours, (_WEIGHT, 0), like) + bounded.terms[b, WEIGHT]
                    is_near = bounds < v.load(ours, (_RADIUS, 0), like) * weights
                    is_other = v.load(ours, (_GROUP, 0), like) != bounded.terms[b, GROUP]
                    hits = v.bits(is_near & is_other)
                    if hits == 0:
                        continue
                    v.store(ours, (_BOUND, 0), bounds / weights)
                    while hits:
                        lane, hits = v.lowest_bit(hits), hits & (hits - 1)
                        a, i = own[p * TILE + lane], (first + p * TILE + lane) * n_parts + part
                        bound = max(ours[_BOUND, lane], 0.0) / (squared_scale * FLOAT32_SLACK)
                        if is_exact:
                            bound = exact_cost(bounded, a, rows[r])
                        elif not bounded.are_centres:
                            bound = max(bound, bounded.terms[a, OFFSET], bounded.terms[b, OFFSET])
                        insert(parts, i, rows[r], bound)
                        radius = parts.distances[i, LIST_LENGTH - 1] * squared_scale * FLOAT32_SLACK
                        ours[_RADIUS, lane] = radius if radius > 0 else -np.inf


@inline
def _lay_across_lanes(
    bounded: BoundedPoints, queries: NDArray, panels: NDArray, lanes: NDArray
) -> None:
    for p in range(len(lanes)):  # Spare lanes find nothing.
        v.store(lanes, (p, _RADIUS, 0), v.splat(v.wide(lanes), np.nan))
    for i in range(len(queries)):
        a, panel, ours, lane = queries[i], panels[i // TILE], lanes[i // TILE], np.uint64(i % TILE)
        for j in range(len(panel)):
            panel[j, lane] = bounded.words[a, j]
        ours[STEP, lane], ours[ADDEND, lane] = bounded.factors[a, STEP], bounded.factors[a, ADDEND]
        ours[_WEIGHT, lane], ours[_GROUP, lane] = bounded.terms[a, WEIGHT], bounded.terms[a, GROUP]
        ours[_RADIUS, lane] = np.inf


@parallel_kernel
def _merge_parts(
    start: int, stop: int, thread: int, state: Candidates, queries: NDArray, parts: Neighbours
) -> None:
    n_parts = len(parts.distances) // len(queries)
    for i in range(start, stop):
        clear(state.lists, queries[i])
        for part in range(i * n_parts, (i + 1) * n_parts):
            for k in range(LIST_LENGTH):
                insert(state.lists, queries[i], parts.indices[part, k], parts.distances[part, k])
        state.radii[queries[i]] = state.lists.distances[queries[i], LIST_LENGTH - 1]
