"""What both solvers share: their goal, their budget, and the eigenpairs of a stored matrix."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._core.base.randomness import random_generator
from skunsup._core.linalg.householder import tridiagonalise
from skunsup._core.linalg.tridiagonal import eigenvectors, largest_eigenvalues

Seed = np.random.RandomState | np.random.Generator | int | None
# The diagonal and off-diagonal of a matrix with all the eigenvalues that a solver has seen.
Spectrum = tuple[NDArray, NDArray]

_LEAST_TRIDIAGONAL = 32  # For a smaller matrix, LAPACK is as quick.


class Pairs(NamedTuple):
    """Eigenvalues, largest first, and their eigenvectors as rows."""

    values: NDArray
    vectors: NDArray

    def first(self, count: int) -> "Pairs":
        return Pairs(self.values[:count], self.vectors[:count])

    def then(self, smaller: "Pairs") -> "Pairs":
        if not len(self.values):
            return smaller
        return Pairs(*map(np.concatenate, zip(self, smaller, strict=True)))


class Goal(NamedTuple):
    """Stop at `count` eigenvalues, or as soon as they add up to more than `total`."""

    count: int  # type: ignore[assignment]
    total: float = math.inf

    def size(self, values: NDArray) -> int:
        """How many to keep, given the leading values. More than their number if they fall short."""
        if self.total == math.inf:
            return self.count
        sums = np.cumsum(np.maximum(values, 0))
        return min(self.count, int(np.searchsorted(sums, self.total, side="right")) + 1)

    def after(self, values: NDArray) -> "Goal":
        return Goal(self.count - len(values), self.total - values.sum())


class SlowConvergence(Exception):
    """The Gram solver would finish sooner."""


class Budget:
    """The limits of an iteration, and the passes over the data that it has made."""

    def __init__(self, tol: float, max_iter: int, random_state: Seed, advance: Advance) -> None:
        self.tol, self.max_iter, self.random_state = tol, max_iter, random_state
        self.n_iter, self.ran_out, self._advance = 0, False, advance
        self.eps: float | None = None  # Of the Gram matrix, if the values came straight from one.
        self.spectrum: Spectrum | None = None
        self.most_passes = math.inf  # If it foresees more, Lanczos raises `SlowConvergence`.

    @cached_property
    def rng(self) -> np.random.RandomState:
        """Made on first use: seeding one takes as long as a small fit's eigenvectors."""
        return random_generator(self.random_state)

    @property
    def at_max_iter(self) -> bool:
        return self.n_iter >= self.max_iter

    def count_pass(self) -> None:
        self.n_iter += 1
        self._advance()


def spectrum_of(values: NDArray) -> Spectrum:
    return values.copy(), np.zeros(len(values) - 1)


def leading_pairs(upper: NDArray, goal: Goal) -> tuple[Pairs, Spectrum]:
    """Of a symmetric matrix, given by its upper triangle."""
    if len(upper) < _LEAST_TRIDIAGONAL:
        values, vectors = np.linalg.eigh(upper.T)
        pairs = Pairs(values[::-1].copy(), vectors.T[::-1].copy())
        return pairs.first(goal.size(pairs.values)), spectrum_of(pairs.values)
    T = tridiagonalise(upper)
    values = largest_eigenvalues(T, min(goal.count, len(upper)))
    values = values[: goal.size(values)]
    return Pairs(values, eigenvectors(T, values)), (T.diagonal * T.unit, T.off_diagonal * T.unit)


def all_pairs(upper: NDArray) -> Pairs:
    return leading_pairs(upper, Goal(len(upper)))[0]
