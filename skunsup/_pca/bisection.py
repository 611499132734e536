"""The largest eigenvalues of a tridiagonal matrix, each bisected in a lane of its own.

LAPACK finds them one after another, or all of them by QR, and so waits for every division.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._core.simd import vectors as v
from skunsup._core.simd.jit import kernel

_N_HALVINGS = 57  # Past the last bit of the largest.
_TINY = 1e-300  # In place of a zero beside the diagonal, which a zero pivot would turn into NaN.


def largest_eigenvalues(diagonal: NDArray, beside: NDArray, count: int) -> NDArray:
    """In rising order."""
    values = np.empty(count)
    _bisect(diagonal, beside, values)
    return values


@kernel
def _bisect(diagonal: NDArray, beside: NDArray, values: NDArray) -> None:
    """T - x has as many negative pivots as T has eigenvalues below x (Barth et al. 1967)."""
    size, zeros, largest = len(diagonal), v.wide(values), abs(diagonal[0])
    for i in range(size - 1):
        largest = max(largest, max(abs(diagonal[i + 1]), abs(beside[i])))
    largest *= largest > _TINY
    scale = 1 / max(largest, _TINY)  # So that no square leaves the range of floats.
    for first in range(0, len(values), v.lanes(zeros)):
        ranks = v.iota(zeros) + (size - len(values) + first)
        x, step = zeros, 3.0  # Gershgorin's bound.
        for _ in range(_N_HALVINGS):
            pivots = diagonal[0] * scale - x
            n_below = v.where(pivots < 0, 1.0, zeros)
            for i in range(size - 1):
                link = beside[i] * scale
                pivots = (diagonal[i + 1] * scale - x) - max(link * link, _TINY) / pivots
                n_below += v.where(pivots < 0, 1.0, zeros)
            step /= 2
            x += v.where(n_below > ranks, zeros - step, step)
        v.store_first(values, first, len(values) - first, x * largest)
