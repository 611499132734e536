"""The limited-memory BFGS estimate of a Newton step (Nocedal and Wright 2006, algorithm 7.4)."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

_LENGTH = 10
_SCALING_RANGE = 0.3, 5.0


class Memory:
    """The latest steps s, each with the fall y of the gradient over it, and their product."""

    def __init__(self) -> None:
        self._pairs: deque[tuple[NDArray, NDArray, float]] = deque(maxlen=_LENGTH)

    def add(self, s: NDArray, y: NDArray) -> None:
        if (product := float(np.vdot(s, y))) > 0:
            self._pairs.append((s, y, product))
        else:  # The objective is not concave here, so the earlier curvature no longer holds.
            self._pairs.clear()

    def newton_step(self, gradient: NDArray, curvature: NDArray) -> NDArray:
        """The step uphill, starting from a diagonal guess at the curvature."""
        step, weights = gradient.copy(), []
        for s, y, product in reversed(self._pairs):
            weights.append(float(np.vdot(s, step)) / product)
            step -= weights[-1] * y
        step *= self._scaling(curvature) / curvature
        for s, y, product in self._pairs:
            step += (weights.pop() - float(np.vdot(y, step)) / product) * s
        return step

    def _scaling(self, curvature: NDArray) -> float:
        """How many times the guess overstates the curvature that the last step met."""
        if not self._pairs:
            return 1.0
        (_, y, product), (least, most) = self._pairs[-1], _SCALING_RANGE
        return min(max(product / float(np.vdot(y, y / curvature)), least), most)
