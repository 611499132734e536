"""What both solvers share: their goal, their result, and which eigenvalues they can trust."""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.linalg import lapack

from skunsup._core.base.progress import Advance
from skunsup._core.base.randomness import random_generator
from skunsup._pca.bisection import largest_eigenvalues

EPS = float(np.finfo(np.float64).eps)


class Pairs(NamedTuple):
    """Eigenvalues, largest first, and their eigenvectors as rows."""

    values: NDArray
    vectors: NDArray

    def first(self, count: int) -> "Pairs":
        return Pairs(self.values[:count], self.vectors[:count])

    def then(self, smaller: "Pairs") -> "Pairs":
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


class Effort:
    """The limits of an iteration, and the passes over the data that it has made."""

    def __init__(self, tol: float, max_iter: int, random_state: Any, advance: Advance) -> None:
        self.tol, self.max_iter, self.random_state = tol, max_iter, random_state
        self.n_iter, self.ran_out, self._advance = 0, False, advance
        self.eps: float | None = None  # Of the Gram matrix, if the values came straight from one.

    @cached_property
    def rng(self) -> np.random.RandomState:
        """Made on first use: seeding one takes as long as a small fit's eigenvectors."""
        return random_generator(self.random_state)

    def count_pass(self) -> None:
        self.n_iter += 1
        self._advance()


def full_precision(eps: float) -> float:
    """The relative residual that counts as exact: 2e-12 for float64 data, and 6e-6 for float32."""
    return eps**0.75


def resolved(values: Any, errors: Any, tol: float) -> Any:
    """Whether these bounds on their errors are small enough. The bounds are rarely reached."""
    return errors < tol**0.8 * values


def rounding_errors(values: NDArray, sizes: NDArray, dtype: DTypeLike) -> NDArray:
    """Of a Gram matrix's leading eigenvalues, each a sum in `dtype` of terms with these `sizes`.

    LAPACK adds an error in proportion to the largest.
    """
    return float(np.finfo(dtype).eps) * sizes + EPS * values[0]


def n_leading(conditions: NDArray) -> int:
    """How many hold before the first that fails."""
    return len(conditions) if conditions.all() else int(conditions.argmin())


def all_pairs(matrix: NDArray) -> Pairs:
    """Of a symmetric matrix, given by its upper triangle."""
    values, vectors = np.linalg.eigh(matrix.T)
    return Pairs(values[::-1].copy(), vectors.T[::-1].copy())


def leading_pairs(matrix: NDArray, goal: Goal) -> Pairs:
    """Like `all_pairs`, but only the pairs that the goal needs are computed."""
    size = len(matrix)
    may_be_few = size >= 16 and (goal.total < math.inf or goal.count <= size // 3)
    if may_be_few and (pairs := _few_pairs(matrix, goal, size // 3)):
        return pairs
    pairs = all_pairs(matrix)
    return pairs.first(goal.size(pairs.values))


def _few_pairs(matrix: NDArray, goal: Goal, most: int) -> Pairs | None:
    """By inverse iteration on the tridiagonal form. None where that is slow or fails."""
    size = len(matrix)
    reflectors, diagonal, beside, factors, _ = lapack.dsytrd(matrix.T, lower=1, lwork=16 * size)
    values = largest_eigenvalues(diagonal, beside, min(goal.count, most))
    count = goal.size(values[::-1])  # One more than there are, if they fall short.
    if count > most or values[-count] <= 4 * EPS * values[-1]:
        return None
    one_block = np.ones(size, np.int32), np.full(size, size, np.int32)
    vectors, n_failures = lapack.dstein(diagonal, beside, values[-count:], *one_block)
    vectors[1:] = lapack.dormqr("L", "N", reflectors[1:, :-1], factors, vectors[1:], 64 * size)[0]
    failed = n_failures or not np.isfinite(vectors).all()
    return None if failed else Pairs(values[::-1][:count], vectors.T[::-1])
