"""Lower bounds on the costs of `costs.py` among points that may move, from quantised copies.

In the frame, with an addend and a step for each point,

    d2 + o_a + o_b >= addend_a + addend_b - step_a step_b (words_a . words_b).

A bound only ever rules a pair out. What it cannot rule out is measured.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import types
from numpy.typing import NDArray

from skunsup._core.data.rows import LocalRows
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
from skunsup._core.neighbors.screen import TILE
from skunsup._core.parallel.kernels import n_threads_for, parallel_kernel
from skunsup._core.parallel.per_thread import slot_of, zeros_per_thread
from skunsup._core.parallel.planner import STREAMED, plan
from skunsup._core.simd import vectors as v
from skunsup._core.simd.aligned import aligned_empty
from skunsup._core.simd.jit import by_type, inline
from skunsup._core.simd.pairs import add_pair_products

STEP, ADDEND = range(2)
FLOAT32_SLACK = 1 + 2.0**-20  # Covers the rounding of a few operations.


class BoundedPoints(NamedTuple):
    points: NDArray  # float64
    terms: NDArray
    are_centres: bool  # Otherwise the cost is REACHABILITY, and the bound leaves out the offsets.
    frame: Frame
    errors: tuple[float, float, float]
    words: NDArray  # The quantised points, padded with zeros to whole vectors.
    factors: NDArray  # A STEP and an ADDEND for each.


def bound_points(points: NDArray, terms: NDArray, *, are_centres: bool) -> BoundedPoints:
    """It shares the memory of `points` and `terms`. A point must stay within their range."""
    n, d = points.shape
    sample = np.sort(points[:: 1 + n // 16], axis=0)
    frame = make_frame(sample[len(sample) // 2], LocalRows(points).value_range.magnitude)
    words = aligned_empty((n, quantised.n_words(d + -d % TILE)), quantised.WORD)
    factors = np.empty((n, 2), np.float32)
    bounded = BoundedPoints(points, terms, are_centres, frame, _errors(d), words, factors)
    requantise_all(bounded, np.arange(n))
    return bounded


def _errors(n_features: int) -> tuple[float, float, float]:
    """t, c and e such that `(1 + t) d2 >= D - c (|x|^2 + |y|^2) - 2 e`, where D is from the words.

    Quantisation moves a distance by `s <= displacement * (|x| + |y|)`, and for any t > 0,
    `(d + s)^2 <= (1 + t) d^2 + (1 + 1 / t) s^2`. Only products of floats round.
    """
    displacement = quantised.displacement(n_features)
    rounding = (40 if displacement else 40 + 4 * n_features) * 2.0**-24
    of_norms = displacement / 4 + 2 * displacement**2 + rounding
    return 8 * displacement, of_norms, float(quantised.SHORTEST) ** 2


def spare_rows(n_features: int, n_threads: int) -> NDArray:
    """Scratch space for `requantise`."""
    return zeros_per_thread((n_threads, n_features + -n_features % TILE), np.float32)


def requantise_all(bounded: BoundedPoints, moved: NDArray) -> None:
    tasks = plan(len(moved), 4 * STREAMED * (bounded.points.shape[1] + TILE))
    spare = spare_rows(bounded.points.shape[1], n_threads_for(tasks))
    _requantise_all(tasks, bounded, moved, spare)


@parallel_kernel
def _requantise_all(
    start: int, stop: int, thread: int, bounded: BoundedPoints, moved: NDArray, spare: NDArray
) -> None:
    for a in moved[start:stop]:
        requantise(bounded, a, slot_of(spare, thread))


@inline
def requantise(bounded: BoundedPoints, a: int, spare: NDArray) -> None:
    """After point a has moved, or its offset has changed."""
    (relative, of_norms, absolute), scale = bounded.errors, bounded.frame.scale
    words = bounded.words[a]
    step, norm = quantised.quantise(bounded.points, a, a + 1, bounded.frame, spare, words)
    offset = bounded.terms[a, OFFSET] * scale * scale if bounded.are_centres else 0.0
    addend = (norm * (1 - of_norms) - absolute) / (1 + relative) + offset / FLOAT32_SLACK
    bounded.factors[a, STEP] = step * np.sqrt(2 / (1 + relative))
    bounded.factors[a, ADDEND] = addend


@inline
def exact_cost(bounded: BoundedPoints, a: int, b: int) -> float:
    own, other = bounded.terms[a], bounded.terms[b]
    if own[GROUP] == other[GROUP]:
        return np.inf
    d2 = squared_distance(bounded.points, a, bounded.points, b)
    if bounded.are_centres:
        return cost_to(BETWEEN_CENTRES, d2, own[OFFSET], own[WEIGHT], other)
    return cost_to(REACHABILITY, d2, own[OFFSET], own[WEIGHT], other)


@inline
def nearest_by_bounds(bounded: BoundedPoints, a: int) -> tuple[int, float]:
    """For serial kernels: the nearest neighbour of a, and its cost.

    It skips the points whose addend is infinite.
    """
    factors, terms, scale = bounded.factors, bounded.terms, bounded.frame.scale
    nearest, best, limit = a, np.inf, np.inf
    for b in range(len(factors)):
        if factors[b, ADDEND] < np.inf:
            product = _word_product(bounded.words, a, b) * factors[a, STEP] * factors[b, STEP]
            bound = factors[a, ADDEND] + factors[b, ADDEND] - product
            if bound < limit * (terms[a, WEIGHT] + terms[b, WEIGHT]):
                cost = exact_cost(bounded, a, b)
                if cost < best:
                    nearest, best, limit = b, cost, cost * scale * scale * FLOAT32_SLACK
    return nearest, best


@by_type
def _word_product(words: NDArray, a: int, b: int) -> Callable[..., float]:
    def product(words: NDArray, a: int, b: int) -> float:
        sums = v.splat(words, 0)
        for j in range(0, words.shape[1], v.lanes(sums)):
            sums = multiply_add(v.load(words, (a, j)), v.load(words, (b, j)), sums)
        return float(v.total(sums))

    multiply_add = add_pair_products if isinstance(words.dtype, types.Integer) else v.fma
    return product
