"""What stays the same while a dictionary is learned."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike, NDArray

from skunsup._core.base.progress import Advance
from skunsup._core.linalg.lasso import Problem
from skunsup._dictionary.coder import Coder


class Settings(NamedTuple):
    problem: Problem
    positive_dict: bool
    batch_size: int | None
    rng: Generator
    advance: Advance
    automatic_alpha: float  # It follows the spread of an entry.
    dtype: DTypeLike = np.float64  # Of the products with the rows.

    def with_penalty(self, alpha: float) -> "Settings | None":
        """For a warm-up by the lasso. None if `alpha` is hardly above the problem's own."""
        if alpha > 3 * self.problem.alpha:
            return self._replace(problem=Problem(alpha, None, self.problem.positive))
        return None

    def coder(self, atoms: NDArray) -> Coder:
        return Coder(atoms, self.problem, self.dtype)
