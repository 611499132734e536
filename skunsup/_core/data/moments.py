"""Column means and variances, exact at any offset."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.blocks import Block, Csr, entry, span
from skunsup._core.simd.jit import kernel


@dataclass(frozen=True)
class Moments:
    """Per column, over the entries that are not NaN. `rows.sum(block_moments)` gives a table's."""

    count: NDArray
    mean: NDArray
    squares: NDArray  # The sum of squared deviations from the mean.

    def __add__(self, other: "Moments") -> "Moments":
        """Chan, Golub and LeVeque's (1983) pairwise update."""
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.where(count > 0, count, 1)
        squares = self.squares + other.squares + gap * gap * share * self.count
        return Moments(count, self.mean + gap * share, squares)


def block_moments(block: Block) -> Moments:
    mean = np.zeros(block.shape[1])
    for _ in range(2):  # The second pass, about the first one's mean, cancels nothing.
        stored, missing, sums, squares = totals = np.zeros((4, block.shape[1]))
        _add_deviations(block, mean, totals)
        zeros = block.shape[0] - stored - missing if isinstance(block, Csr) else 0
        count = stored + zeros
        correction = (sums - zeros * mean) / np.where(count > 0, count, 1)
        squares = squares + zeros * mean**2 - count * correction**2
        mean = mean + correction
    return Moments(count, mean, np.maximum(squares, 0))


@kernel
def _add_deviations(X: Block, centre: NDArray, totals: NDArray) -> None:
    stored, missing, sums, squares = totals[0], totals[1], totals[2], totals[3]
    for i in range(X.shape[0]):
        start, stop = span(X, i)
        for position in range(start, stop):
            j, value = entry(X, i, position)
            present = 1.0 if value == value else 0.0
            deviation = value - centre[j] if value == value else 0.0
            stored[j] += present
            missing[j] += 1.0 - present
            sums[j] += deviation
            squares[j] += deviation * deviation
