"""Non-negative least squares from a Gram matrix, exactly (Lawson and Hanson 1974)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.products import panel_width
from skunsup._core.parallel.per_thread import slot_of, zeros_per_thread
from skunsup._core.simd.jit import inline
from skunsup._core.simd.vectors import fma, lanes, load, splat, store

_LEAST_PIVOT = 1e-12  # Of its diagonal entry. It keeps a step along dependent variables finite.


class FreeSet(NamedTuple):
    """The variables that are not held at zero, and the Cholesky factor of their Gram matrix."""

    order: NDArray  # All the variables, with the free ones first.
    upper: NDArray  # The factor, without its diagonal.
    inverse: NDArray  # Of that diagonal.
    step: NDArray  # For each free variable, in their order.
    descent: NDArray  # Minus the gradient, for each variable.


def scratch_rows(n_threads: int, n_rows: int, n_columns: int) -> NDArray:
    """Zeros in float64 for each thread, with rows padded to whole vectors."""
    return zeros_per_thread((n_threads, n_rows, n_columns + -n_columns % panel_width(float)), float)


def free_set_space(n_threads: int, k: int) -> tuple[NDArray, NDArray]:
    """Each thread's scratch space, for `free_set_in`."""
    space = scratch_rows(n_threads, k + 4, k)
    return space, space.view(np.uint64)  # A view inside a kernel is slow to compile.


@inline
def free_set_in(spaces: tuple[NDArray, NDArray], thread: int, k: int) -> FreeSet:
    space, order = slot_of(spaces[0], thread), slot_of(spaces[1], thread)[k]
    return FreeSet(order, space, space[k + 1], space[k + 2], space[k + 3])


@inline
def solve_active_set(
    gram: NDArray, target: NDArray, w: NDArray, tolerance: float, free: FreeSet
) -> None:
    """Minimise `0.5 * w @ gram @ w - target @ w` over w >= 0, in place from any w >= 0.

    `gram` and `target` are padded. An entry of the gradient counts as zero if it is below
    `tolerance` times that variable's target.
    """
    k, n_free, at_minimum = len(w), 0, False
    order, _, _, step, descent = free
    for j in range(k):
        order[j] = j
    for _ in range(20 * k + 20):
        if _is_optimal(gram, target, w, tolerance, descent):
            return

        # Positive variables are freed largest first, since the last are the cheapest to drop. At
        # a minimum over them, the zero with the steepest descent joins.
        n_before = n_free
        while not (at_minimum and n_free > n_before):
            chosen, best = -1, 0.0
            for a in range(n_free, k):
                j = order[a]
                merit = descent[j] - tolerance * abs(target[j]) if at_minimum else w[j]
                if merit > best:
                    chosen, best = a, merit
            if chosen < 0:
                break
            order[chosen], order[n_free] = order[n_free], order[chosen]
            _extend_factor(gram, free, n_free)
            n_free += 1
        if at_minimum and n_free == n_before:
            return

        # Go towards the minimum over the free variables, until one of them reaches zero.
        _solve_lower(descent, free, n_free)
        length, blocking = _solve_upper(free, n_free, w)
        if at_minimum and length == 0:  # The new variable's descent was only rounding error.
            return
        for a in range(n_free - 1, -1, -1):
            w[order[a]] += length * step[a]
            if a == blocking or w[order[a]] < 0:
                w[order[a]], n_free = 0.0, a
        at_minimum = blocking < 0


@inline
def _is_optimal(
    gram: NDArray, target: NDArray, w: NDArray, tolerance: float, descent: NDArray
) -> bool:
    """Set `descent = target - gram @ w`, and test the Karush-Kuhn-Tucker conditions."""
    for first in range(0, len(w), lanes(gram)):
        remainder = load(target, first)
        for j in range(len(w)):
            remainder = fma(-w[j], load(gram, (j, first)), remainder)
        store(descent, first, remainder)
    worst = 0.0
    for j in range(len(w)):
        violation = abs(descent[j]) if w[j] > 0 else descent[j]
        worst = max(worst, violation - tolerance * abs(target[j]))
    return worst == 0


@inline
def _extend_factor(gram: NDArray, free: FreeSet, n: int) -> None:
    j = free.order[n]
    _solve_lower(gram[j], free, n)
    pivot = gram[j, j]
    for a in range(n):
        free.upper[a, n] = free.step[a]
        pivot -= free.step[a] * free.step[a]
    # A negative pivot is rounding error. Below that error's size, it would grow with each pivot.
    free.inverse[n] = 1 / math.sqrt(max(abs(pivot), _LEAST_PIVOT * gram[j, j] + 1e-200))


@inline
def _solve_lower(right: NDArray, free: FreeSet, n: int) -> None:
    """Solve the lower triangular system for the first n free variables, into `step`."""
    order, upper, inverse, step, _ = free
    for a in range(n):
        step[a] = right[order[a]]
    for a in range(n):
        solved = splat(step, -step[a] * inverse[a])
        for b in range(a & -lanes(step), n, lanes(step)):
            store(step, b, fma(solved, load(upper, (a, b)), load(step, b)))
    for a in range(n):
        step[a] *= inverse[a]


@inline
def _solve_upper(free: FreeSet, n: int, w: NDArray) -> tuple[float, int]:
    """Solve the upper triangular system in `step`.

    Return the share of that step which keeps w >= 0, and the place in `order` that limits it or -1.
    """
    order, upper, inverse, step, _ = free
    length, blocking = 1.0, -1
    for a in range(n - 1, -1, -1):
        change = step[a]
        for b in range(n - 1, a, -1):
            change -= upper[a, np.uint64(b)] * step[np.uint64(b)]
        step[a] = change * inverse[a]
        if w[order[a]] + length * step[a] < 0:
            length, blocking = -w[order[a]] / step[a], a
    return length, blocking
