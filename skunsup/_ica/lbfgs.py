"""The limited-memory BFGS estimate of a Newton step (Nocedal and Wright 2006, algorithm 7.4)."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import add_row, row_dot
from skunsup._core.simd.jit import kernel

_LENGTH = 10
_LEAST_SCALING, _MOST_SCALING = 0.3, 5.0


class Memory:
    """The latest steps s, each with the fall y of the gradient over it, and their product."""

    def __init__(self, like: NDArray) -> None:
        self._S, self._Y = np.empty((2, _LENGTH, like.size), like.dtype)
        self._products, self._count = np.empty(_LENGTH), 0

    def add(self, s: NDArray, y: NDArray) -> None:
        place = self._count % _LENGTH
        self._S[place], self._Y[place], self._products[place] = s.ravel(), y.ravel(), np.vdot(s, y)
        # If the objective is not concave here, the earlier curvature no longer holds.
        self._count = self._count + 1 if self._products[place] > 0 else 0

    def newton_step(self, gradient: NDArray, curvature: NDArray) -> NDArray:
        """The step uphill, starting from a diagonal guess at the curvature."""
        step, inverse = gradient.copy(), np.empty_like(gradient, order="C")
        np.divide(self._scaling(curvature), curvature, out=inverse)
        pairs, weights = (self._S, self._Y, self._products), np.empty(_LENGTH)
        _two_loops(*pairs, self._count, inverse.ravel(), weights, step.ravel())
        return step

    def _scaling(self, curvature: NDArray) -> float:
        """How many times the guess overstates the curvature that the last step met."""
        if not self._count:
            return 1.0
        last = (self._count - 1) % _LENGTH
        y = self._Y[last]
        ratio = float(self._products[last] / np.vdot(y, y / curvature.ravel()))
        return min(max(ratio, _LEAST_SCALING), _MOST_SCALING)


@kernel
def _two_loops(
    S: NDArray,
    Y: NDArray,
    products: NDArray,
    count: int,
    inverse: NDArray,
    weights: NDArray,
    step: NDArray,
) -> None:
    oldest = max(count - _LENGTH, 0)
    for number in range(count - 1, oldest - 1, -1):
        i = number % _LENGTH
        weights[i] = row_dot(S, i, step) / products[i]
        add_row(Y, i, -weights[i], step)
    for j in range(len(step)):
        step[j] *= inverse[j]
    for number in range(oldest, count):
        i = number % _LENGTH
        add_row(S, i, weights[i] - row_dot(Y, i, step) / products[i], step)
