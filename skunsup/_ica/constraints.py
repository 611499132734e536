"""Where the directions may move: all at once by a rotation, or one alone on a sphere."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import NDArray

from skunsup._ica.objective import Point


class Constraint(ABC):
    """Steps and gradients are arrays of angles, in the shape of the directions W."""

    @abstractmethod
    def nearest(self, W: NDArray) -> NDArray:
        """The allowed directions nearest to W."""

    @abstractmethod
    def turn(self, W: NDArray, step: NDArray) -> NDArray:
        """W after a step."""

    @abstractmethod
    def gradient(self, point: Point, signs: NDArray) -> NDArray:
        """Of the sum of the sources' contrasts, each with its sign."""

    @abstractmethod
    def per_angle(self, values: NDArray) -> NDArray:
        """For each angle, the sum of the values of the sources that it turns."""

    def is_flat(self, point: Point, gradient: NDArray, tol: float) -> bool:
        return bool((abs(gradient) <= self.per_angle(tol * point.size)).all())


class Rotation(Constraint):
    """An orthogonal matrix. Angle (i, j) turns source i towards source j."""

    def nearest(self, W: NDArray) -> NDArray:
        left, _, right = np.linalg.svd(W)
        return left @ right

    def turn(self, W: NDArray, step: NDArray) -> NDArray:
        half = step / 2  # Cayley's transform: as orthogonal as the exponential, and cheaper.
        return np.linalg.solve(np.eye(len(W)) - half, W + half @ W)

    def gradient(self, point: Point, signs: NDArray) -> NDArray:
        pull = signs[:, None] * point.cross @ point.W.T
        return pull - pull.T

    def per_angle(self, values: NDArray) -> NDArray:
        return values[:, None] + values


class Sphere(Constraint):
    """One unit row, orthogonal to those already found."""

    def __init__(self, found: NDArray) -> None:
        self.found = found

    def nearest(self, W: NDArray) -> NDArray:
        W = W - W @ self.found.T @ self.found
        return W / np.linalg.norm(W)

    def turn(self, W: NDArray, step: NDArray) -> NDArray:
        return self.nearest(W + step)

    def gradient(self, point: Point, signs: NDArray) -> NDArray:
        pull = signs * point.cross
        return pull - pull @ self.found.T @ self.found - np.vdot(pull, point.W) * point.W

    def per_angle(self, values: NDArray) -> NDArray:
        return values[:, None]
