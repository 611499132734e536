"""Nearest neighbours among wide points that move or join groups, from short lists of candidates.

Each point a has a sorted list of candidates, with lower bounds on their costs, and a radius. For
every point b of another group,

    cost(a, b) >= min(radius[a], the least bound of a candidate that b stands for).

So a search measures a few candidates, and is conclusive if the best lies within the radius. If it
does not, the list is refilled by one pass over the quantised points. The costs are in `costs.py`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.rows import LocalRows
from skunsup._core.linalg.products import TILE_ROWS, tile_rows
from skunsup._core.metrics.euclidean import Frame, make_frame, squared_distance
from skunsup._core.neighbors import quantised
from skunsup._core.neighbors.costs import (
    BETWEEN_CENTRES,
    GROUP,
    OFFSET,
    REACHABILITY,
    WEIGHT,
    cost_to,
)
from skunsup._core.neighbors.quantised import quantise, word_products
from skunsup._core.neighbors.screen import TILE
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.planner import MULTIPLY_ADD, SCALAR, STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_zeros
from skunsup._core.simd.jit import inline
from skunsup._core.simd.uninitialised import aligned_empty

_LENGTH = 16  # Of a list.
_TIE = 1 + 2.0**-46  # Costs that differ by less are equal, but for float64's rounding.
_FLOAT32_SLACK = 1 + 2.0**-20
_PANELS_TOGETHER = 4  # Of queries, which share one reading of the points.
_FEWEST_TASKS, _FEWEST_TARGETS = 64, 512  # Few queries share out the points instead.
_STEP, _ADDEND, _WEIGHT, _GROUP, _RADIUS, _BOUND = range(6)


class Lists(NamedTuple):
    candidates: NDArray  # (n_lists, _LENGTH)
    bounds: NDArray  # Ascending. Infinite where there is no candidate.


class Candidates(NamedTuple):
    points: NDArray  # float64
    terms: NDArray
    are_centres: bool  # Otherwise the cost is REACHABILITY.
    parents: NDArray  # A union-find forest: each root stands for the points that it has absorbed.
    lists: Lists
    radii: NDArray
    frame: Frame
    words: NDArray  # The quantised points,
    factors: NDArray  # with a _STEP and an _ADDEND each: see `_quantise_points`.
    has_moved: NDArray  # Since it was quantised.


def make_candidates(points: NDArray, terms: NDArray, *, are_centres: bool) -> Candidates:
    """With empty lists. It shares the memory of `points` and `terms`."""
    (n, d), lists = points.shape, _empty_lists(len(points))
    lists.bounds[:, 0] = np.inf
    sample = points[:: 1 + n // 16]
    frame = make_frame(np.median(sample, axis=0), LocalRows(points).value_range.magnitude)
    words = aligned_empty((n, quantised.n_words(d + -d % TILE)), quantised.WORD)
    quantised_points = frame, words, np.empty((n, 2), np.float32), np.ones(n, bool)
    return Candidates(
        points, terms, are_centres, np.arange(n), lists, np.zeros(n), *quantised_points
    )


def _empty_lists(count: int) -> Lists:
    return Lists(np.empty((count, _LENGTH), np.int32), np.empty((count, _LENGTH)))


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
    """After each of `second` has absorbed one of `first`, and moved.

    Its radius must already bound the costs of the points that were in neither list.
    """
    state.parents[first], state.has_moved[second] = second, True
    tasks = plan(len(first), _LENGTH * _measuring_cost(state))
    _join_lists(tasks, state, first, second, _empty_lists(len(first)))


def _measuring_cost(state: Candidates) -> float:
    return 100 * SCALAR + 2 * STREAMED * state.points.shape[1]  # Most candidates miss the cache.


@inline
def _root(state: Candidates, b: int) -> int:
    """Without path halving, as threads share the forest."""
    while state.parents[b] != b:
        b = state.parents[b]
    return b


@inline
def _cost(state: Candidates, a: int, b: int) -> float:
    own, other = state.terms[a], state.terms[b]
    if own[GROUP] == other[GROUP]:
        return np.inf
    d2 = squared_distance(state.points, a, state.points, b)
    if state.are_centres:
        return cost_to(BETWEEN_CENTRES, d2, own[OFFSET], own[WEIGHT], other)
    return cost_to(REACHABILITY, d2, own[OFFSET], own[WEIGHT], other)


@inline
def _insert(lists: Lists, i: int, candidate: int, bound: float) -> None:
    """Into its place in list i, from which the last drops out."""
    candidates, bounds, k = lists.candidates[i], lists.bounds[i], np.uint64(_LENGTH - 1)
    if bound < bounds[k]:
        while k and bound < bounds[k - np.uint64(1)]:
            before = k - np.uint64(1)
            candidates[k], bounds[k], k = candidates[before], bounds[before], before
        candidates[k], bounds[k] = candidate, bound


@inline
def _clear(lists: Lists, i: int) -> None:
    for k in range(_LENGTH):
        lists.bounds[i, k] = np.inf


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
        candidates, bounds = state.lists.candidates[a], state.lists.bounds[a]
        nearest, best, radius = -1, np.inf, state.radii[a] * _TIE
        while bounds[0] < best and bounds[0] <= radius:
            b, k = _root(state, np.int64(candidates[0])), 0
            cost = best if b == nearest else _cost(state, a, b)
            while k + 1 < _LENGTH and bounds[k + 1] < cost:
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
    joined: Lists,
) -> None:
    lists = state.lists
    for i in range(start, stop):
        union = second[i]
        _clear(joined, i)
        for part in (first[i], union):
            for k in range(_LENGTH):
                if lists.bounds[part, k] == np.inf:
                    break
                b, is_new = _root(state, np.int64(lists.candidates[part, k])), True
                for m in range(_LENGTH):
                    is_new &= (joined.candidates[i, m] != b) | (joined.bounds[i, m] == np.inf)
                if is_new:
                    _insert(joined, i, b, _cost(state, union, b))
        for k in range(_LENGTH):
            lists.candidates[union, k] = joined.candidates[i, k]
            lists.bounds[union, k] = joined.bounds[i, k]
        state.radii[union] = min(state.radii[union], joined.bounds[i, -1])


def _refill(state: Candidates, queries: NDArray, *, is_exact: bool) -> None:
    """List the points of least bound or, if `is_exact`, of least cost."""
    (n, d), n_words = state.points.shape, quantised.n_words(state.points.shape[1])
    targets = np.flatnonzero(state.parents == np.arange(n))
    moved = targets[state.has_moved[targets]]
    tasks, state.has_moved[:] = plan(len(moved), 4 * STREAMED * d), False
    spare = aligned_zeros((n_threads_for(tasks), d + -d % TILE), np.float32)
    _quantise_points(tasks, state, moved, *_screen_errors(d), spare)

    # A task screens some panels of queries against one part of the targets.
    n_panels = -(-len(queries) // TILE)
    size = TILE * min(-(-n_panels // (2 * _FEWEST_TASKS)), _PANELS_TOGETHER)
    n_parts = max(1, min(_FEWEST_TASKS // n_panels, len(targets) // _FEWEST_TARGETS))
    pair_cost = MULTIPLY_ADD * (d / 4 + 16)
    tasks = plan(-(-len(queries) // size) * n_parts, size * len(targets) / n_parts * pair_cost)
    shape = n_threads_for(tasks), size // TILE
    panels = aligned_zeros((*shape, n_words, TILE), quantised.WORD)
    lanes = aligned_zeros((*shape, _BOUND + 1, TILE), np.float32)
    parts = _empty_lists(len(queries) * n_parts)
    _screen(tasks, state, queries, targets, n_parts, is_exact, panels, lanes, parts)
    _merge_parts(plan(len(queries), 8 * SCALAR * _LENGTH * n_parts), state, queries, parts)


def _screen_errors(n_features: int) -> tuple[float, float, float]:
    """t, c and e such that `(1 + t) d2 >= D - c (|x|^2 + |y|^2) - 2 e`, where D is screened.

    Quantisation moves a distance by `s <= displacement * (|x| + |y|)`, and for any t > 0,
    `(d + s)^2 <= (1 + t) d^2 + (1 + 1 / t) s^2`. Only products of floats round.
    """
    displacement = quantised.displacement(n_features)
    rounding = (40 if displacement else 40 + 4 * n_features) * 2.0**-24
    of_norms = displacement / 4 + 2 * displacement**2 + rounding
    return 8 * displacement, of_norms, float(quantised.SHORTEST) ** 2


@parallel_kernel
def _quantise_points(
    start: int,
    stop: int,
    thread: int,
    state: Candidates,
    moved: NDArray,
    relative: float,
    of_norms: float,
    absolute: float,
    spare: NDArray,
) -> None:
    """In the frame, `d2 + o_a + o_b >= addend_a + addend_b - step_a step_b (words_a . words_b)`."""
    squared_scale = state.frame.scale * state.frame.scale
    for a in moved[start:stop]:
        step, norm = quantise(state.points, a, state.frame, spare[thread], state.words[a])
        offset = state.terms[a, OFFSET] * squared_scale if state.are_centres else 0.0
        addend = (norm * (1 - of_norms) - absolute) / (1 + relative) + offset / _FLOAT32_SLACK
        state.factors[a, _STEP] = step * np.sqrt(2 / (1 + relative))
        state.factors[a, _ADDEND] = addend


@parallel_kernel
def _screen(
    start: int,
    stop: int,
    thread: int,
    state: Candidates,
    queries: NDArray,
    targets: NDArray,
    n_parts: int,
    is_exact: bool,
    all_panels: NDArray,
    all_lanes: NDArray,
    parts: Lists,
) -> None:
    """The list of query i among part p of the targets is number `i * n_parts + p`."""
    panels, lanes, like = all_panels[thread], all_lanes[thread], v.wide(np.float32)
    size, squared_scale = len(panels) * TILE, state.frame.scale * state.frame.scale
    for task in range(start, stop):
        first, part = task // n_parts * size, task % n_parts
        own = queries[first : first + size]
        _lay_across_lanes(state, own, panels, lanes)
        for i in range(first, first + len(own)):
            _clear(parts, i * n_parts + part)
        end = (part + 1) * len(targets) // n_parts
        for top in range(part * len(targets) // n_parts, end, TILE_ROWS):
            t0, t1, t2, t3, t4, t5 = tile_rows(top, end)
            rows = targets[t0], targets[t1], targets[t2], targets[t3], targets[t4], targets[t5]
            for p in range((len(own) + TILE - 1) // TILE):
                products, ours = word_products(state.words, rows, panels[p]), lanes[p]
                for r in range(min(TILE_ROWS, end - top)):
                    b = np.uint64(rows[r])
                    scaled = v.convert(products[r], like) * v.load(ours, (_STEP, 0), like)
                    addends = v.load(ours, (_ADDEND, 0), like) + state.factors[b, _ADDEND]
                    bounds = v.fma(scaled, -state.factors[b, _STEP], addends)
                    weights = v.load(ours, (_WEIGHT, 0), like) + state.terms[b, WEIGHT]
                    is_near = bounds < v.load(ours, (_RADIUS, 0), like) * weights
                    is_other = v.load(ours, (_GROUP, 0), like) != state.terms[b, GROUP]
                    hits = v.bits(is_near & is_other)
                    if hits == 0:
                        continue
                    v.store(ours, (_BOUND, 0), bounds / weights)
                    while hits:
                        lane, hits = v.lowest_bit(hits), hits & (hits - 1)
                        a, i = own[p * TILE + lane], (first + p * TILE + lane) * n_parts + part
                        bound = max(ours[_BOUND, lane], 0.0) / (squared_scale * _FLOAT32_SLACK)
                        if is_exact:
                            bound = _cost(state, a, rows[r])
                        elif not state.are_centres:
                            bound = max(bound, state.terms[a, OFFSET], state.terms[b, OFFSET])
                        _insert(parts, i, rows[r], bound)
                        radius = parts.bounds[i, _LENGTH - 1] * squared_scale * _FLOAT32_SLACK
                        ours[_RADIUS, lane] = radius if radius > 0 else -np.inf


@inline
def _lay_across_lanes(state: Candidates, queries: NDArray, panels: NDArray, lanes: NDArray) -> None:
    for p in range(len(lanes)):  # Spare lanes find nothing.
        v.store(lanes, (p, _RADIUS, 0), v.splat(v.wide(lanes), np.nan))
    for i in range(len(queries)):
        a, panel, ours, lane = queries[i], panels[i // TILE], lanes[i // TILE], np.uint64(i % TILE)
        for j in range(len(panel)):
            panel[j, lane] = state.words[a, j]
        ours[_STEP, lane], ours[_ADDEND, lane] = state.factors[a, _STEP], state.factors[a, _ADDEND]
        ours[_WEIGHT, lane], ours[_GROUP, lane] = state.terms[a, WEIGHT], state.terms[a, GROUP]
        ours[_RADIUS, lane] = np.inf


@parallel_kernel
def _merge_parts(
    start: int, stop: int, thread: int, state: Candidates, queries: NDArray, parts: Lists
) -> None:
    n_parts = len(parts.bounds) // len(queries)
    for i in range(start, stop):
        _clear(state.lists, queries[i])
        for part in range(i * n_parts, (i + 1) * n_parts):
            for k in range(_LENGTH):
                _insert(state.lists, queries[i], parts.candidates[part, k], parts.bounds[part, k])
        state.radii[queries[i]] = state.lists.bounds[queries[i], _LENGTH - 1]
