"""Where the directions may move: all at once by a rotation, or one alone on a sphere."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from skunsup._ica.objective import Iterate
from skunsup._ica.orthogonal import nearest_orthogonal


class Constraint(ABC):
    """Steps and gradients are arrays of angles, in the shape of the directions W."""

    @abstractmethod
    def nearest(self, W: NDArray) -> NDArray:
        """The allowed directions nearest to W."""

    @abstractmethod
    def move(self, W: NDArray, step: NDArray) -> NDArray:
        """W after a step."""

    @abstractmethod
    def gradient(self, iterate: Iterate, signs: NDArray) -> NDArray:
        """Of the sum of the sources' contrasts, each with its sign."""

    @abstractmethod
    def per_angle(self, values: NDArray) -> NDArray:
        """For each angle, the sum of the values of the sources that it turns."""

    def is_stationary(self, iterate: Iterate, gradient: NDArray, tol: float) -> bool:
        limits, sizes = tol * iterate.scale, abs(gradient)
        return bool(sizes.max() <= 2 * limits.max() and (sizes <= self.per_angle(limits)).all())


class Rotation(Constraint):
    """An orthogonal matrix. Angle (i, j) turns source i towards source j."""

    def nearest(self, W: NDArray) -> NDArray:
        return nearest_orthogonal(W)

    def move(self, W: NDArray, step: NDArray) -> NDArray:
        return self.nearest(W + step @ W)  # exp(step) W, to second order.

    def gradient(self, iterate: Iterate, signs: NDArray) -> NDArray:
        moments = signs[:, None] * iterate.cross_moments @ iterate.W.T  # sign_i E[g(y_i) y_j]
        return moments - moments.T

    def per_angle(self, values: NDArray) -> NDArray:
        return values[:, None] + values


class Sphere(Constraint):
    """One unit row, orthogonal to those already found."""

    def __init__(self, found: NDArray) -> None:
        self.found = found

    def nearest(self, W: NDArray) -> NDArray:
        W = W - W @ self.found.T @ self.found
        return W / np.linalg.norm(W)

    def move(self, W: NDArray, step: NDArray) -> NDArray:
        return self.nearest(W + step)

    def gradient(self, iterate: Iterate, signs: NDArray) -> NDArray:
        free = signs * iterate.cross_moments
        return free - free @ self.found.T @ self.found - np.vdot(free, iterate.W) * iterate.W

    def per_angle(self, values: NDArray) -> NDArray:
        return values[:, None]
