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

    def coder(self, atoms: NDArray) -> Coder:
        return Coder(atoms, self.problem, self.dtype)
