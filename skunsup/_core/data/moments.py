"""Column means and variances, exact at any offset."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, entry, span, stored_values
from skunsup._core.parallel.kernels import parallel_kernel, sum_of_parts
from skunsup._core.parallel.planner import SCALAR, plan


@dataclass(frozen=True)
class Moments:
    """Per column, over the entries that are not NaN. `rows.sum(block_moments)` gives a table's."""

    count: NDArray
    mean: NDArray
    squares: NDArray  # The sum of squared deviations from the mean.

    def __add__(self, other: "Moments") -> "Moments":
        """Chan, Golub and LeVeque's (1983) pairwise update."""
        count, delta = self.count + other.count, other.mean - self.mean
        share = other.count / np.where(count > 0, count, 1)
        squares = self.squares + other.squares + delta * delta * share * self.count
        return Moments(count, self.mean + delta * share, squares)


def block_moments(block: Block) -> Moments:
    n_rows, n_columns = block.shape
    row_cost = SCALAR * (1 + stored_values(block).size / max(n_rows, 1))
    tasks = plan(n_rows, row_cost, overhead=4 * n_columns * SCALAR)
    mean = np.zeros(n_columns)
    for _ in range(2):  # The second pass, about the first one's mean, cancels nothing.
        parts = np.zeros((max(tasks.n_tasks, 1), 4, n_columns))
        _add_deviations(tasks, block, mean, tasks.size, parts)
        stored, missing, sums, squares = sum_of_parts(parts)
        zeros = n_rows - stored - missing if isinstance(block, Csr) else 0
        count = stored + zeros
        correction = (sums - zeros * mean) / np.where(count > 0, count, 1)
        squares = squares + zeros * mean**2 - count * correction**2
        mean = mean + correction
    return Moments(count, mean, np.maximum(squares, 0))


@parallel_kernel
def _add_deviations(
    start: int, stop: int, thread: int, X: Block, centre: NDArray, size: int, parts: NDArray
) -> None:
    totals = parts[start // size]
    stored, missing, sums, squares = totals[0], totals[1], totals[2], totals[3]
    for i in range(start, stop):
        first, last = span(X, i)
        for position in range(first, last):
            j, value = entry(X, i, position)
            present = 1.0 if value == value else 0.0
            deviation = value - centre[j] if value == value else 0.0
            stored[j] += present
            missing[j] += 1.0 - present
            sums[j] += deviation
            squares[j] += deviation * deviation
