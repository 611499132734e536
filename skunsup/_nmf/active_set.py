"""Non-negative least squares from a Gram matrix, exactly (Lawson and Hanson 1974)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.linalg.products import padded_zeros
from skunsup._core.simd.jit import inline
from skunsup._core.simd.vectors import fma, lanes, load, splat, store

_LEAST_PIVOT = 1e-12  # Of its diagonal entry. It keeps a step along dependent components finite.


class Workspace(NamedTuple):
    """The free variables, and the Cholesky factor of their Gram matrix."""

    order: NDArray  # The free variables come first.
    upper: NDArray  # The factor, without its diagonal.
    inverse: NDArray  # Of that diagonal.
    step: NDArray  # For each free variable, in their order.
    descent: NDArray  # Minus the gradient.


def make_workspace(k: int) -> Workspace:
    arrays = padded_zeros(k + 3, k, np.float64)
    return Workspace(np.empty(k, np.uint64), arrays[:k], *arrays[k:])


@inline
def solve(gram: NDArray, target: NDArray, w: NDArray, tolerance: float, space: Workspace) -> None:
    """Minimise `0.5 * w @ gram @ w - target @ w` over w >= 0, in place from any w >= 0.

    `gram` and `target` are padded. A pull of the gradient counts if it exceeds `tolerance` times
    that variable's target.
    """
    order, upper, inverse, step, descent = space
    k, n_free, at_minimum = len(w), 0, False
    for j in range(k):
        order[j] = j
    for _ in range(20 * k + 20):
        for first in range(0, k, lanes(gram)):
            remainder = load(target, first)
            for j in range(k):
                remainder = fma(-w[j], load(gram, (j, first)), remainder)
            store(descent, first, remainder)
        worst = 0.0
        for j in range(k):
            pull = abs(descent[j]) if w[j] > 0 else descent[j]
            worst = max(worst, pull - tolerance * abs(target[j]))
        if worst == 0:
            return

        # Positive variables are freed largest first, since the last are the cheapest to drop. At
        # a minimum over them, the zero that the gradient pulls hardest joins.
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
            _extend_factor(gram, space, n_free)
            n_free += 1
        if at_minimum and n_free == n_before:
            return

        _forward(descent, space, n_free)
        length, blocking = 1.0, -1
        for a in range(n_free - 1, -1, -1):
            change = step[a]
            for b in range(n_free - 1, a, -1):
                change -= upper[a, np.uint64(b)] * step[np.uint64(b)]
            step[a] = change * inverse[a]
            if w[order[a]] + length * step[a] < 0:
                length, blocking = -w[order[a]] / step[a], a
        if at_minimum and length == 0:  # Only rounding error pulled on the newcomer.
            return
        for a in range(n_free - 1, -1, -1):
            w[order[a]] += length * step[a]
            if a == blocking or w[order[a]] < 0:
                w[order[a]], n_free = 0.0, a
        at_minimum = blocking < 0


@inline
def _extend_factor(gram: NDArray, space: Workspace, n: int) -> None:
    j = space.order[n]
    _forward(gram[j], space, n)
    pivot = gram[j, j]
    for a in range(n):
        space.upper[a, n] = space.step[a]
        pivot -= space.step[a] * space.step[a]
    space.inverse[n] = 1 / math.sqrt(max(pivot, _LEAST_PIVOT * gram[j, j] + 1e-200))


@inline
def _forward(right: NDArray, space: Workspace, n: int) -> None:
    """Solve the lower triangular system for the first n free variables, into `step`."""
    order, upper, inverse, step, _ = space
    for a in range(n):
        step[a] = right[order[a]]
    for a in range(n):
        solved = splat(step, -step[a] * inverse[a])
        for b in range(a & -lanes(step), n, lanes(step)):
            store(step, b, fma(solved, load(upper, (a, b)), load(step, b)))
    for a in range(n):
        step[a] *= inverse[a]
