"""The limited-memory BFGS estimate of a Newton step (Nocedal 1980)."""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import add_row, row_dot
from skunsup._core.simd.jit import kernel

_LENGTH = 10


class Memory:
    """The latest steps, and the fall of the gradient over each, in a ring."""

    def __init__(self, size: int) -> None:
        self._steps, self._falls = np.empty((2, _LENGTH, size))
        self._products, self._weights = np.empty((2, _LENGTH))
        self._count = 0

    def add(self, step: NDArray, fall: NDArray) -> None:
        product = np.vdot(step, fall)
        if product > 0:
            slot = self._count % _LENGTH
            self._steps[slot], self._falls[slot] = step.ravel(), fall.ravel()
            self._products[slot] = product
            self._count += 1
        else:  # The objective is not concave here, so what we knew of it no longer holds.
            self._count = 0

    def newton_step(self, gradient: NDArray, curvature: NDArray) -> NDArray:
        """The step uphill, starting from a diagonal guess at the curvature."""
        step, history = gradient.copy(), (self._steps, self._falls, self._products)
        _newest_to_oldest(*history, self._count, self._weights, step.ravel())
        step /= curvature
        _oldest_to_newest(*history, self._count, self._weights, step.ravel())
        return step


@kernel
def _newest_to_oldest(
    steps: NDArray, falls: NDArray, products: NDArray, count: int, weights: NDArray, x: NDArray
) -> None:
    for age in range(min(count, _LENGTH)):
        slot = (count - 1 - age) % _LENGTH
        weights[slot] = row_dot(steps, slot, x) / products[slot]
        add_row(falls, slot, -weights[slot], x)


@kernel
def _oldest_to_newest(
    steps: NDArray, falls: NDArray, products: NDArray, count: int, weights: NDArray, x: NDArray
) -> None:
    for number in range(max(0, count - _LENGTH), count):
        slot = number % _LENGTH
        add_row(steps, slot, weights[slot] - row_dot(falls, slot, x) / products[slot], x)
