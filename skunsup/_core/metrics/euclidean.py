"""Euclidean distances: frames in which products do not cancel, and the exact measurement."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.data.value_range import power_of_two_above
from skunsup._core.simd.jit import inline
from skunsup._core.simd.vectors import fma, lanes, load, load_first, splat, total

# |x|**2 + |y|**2 - 2 x.y has lost too many digits if it is under this share of its first two terms.
CANCELLED = 1e-4


class Frame(NamedTuple):
    """Coordinates `(x - origin) * scale`, in which the data is near zero and near unit size."""

    origin: NDArray  # float64, or the rows' own type
    scale: float  # A power of two. Squared distances in the frame are scale**2 times the true ones.


def make_frame(origin: NDArray, radius: float) -> Frame:
    """A frame for data within about `radius` of `origin`."""
    return Frame(np.array(origin, np.float64), 1 / power_of_two_above(radius))


@inline
def squared_distance(X: NDArray, i: int, Y: NDArray, j: int) -> float:
    """Between two dense rows, directly and in float64."""
    n, squares = X.shape[1], splat(np.float64, 0.0)
    whole = n & -lanes(squares)
    for k in range(0, whole, lanes(squares)):
        diff = load(X, (i, k), squares) - load(Y, (j, k), squares)
        squares = fma(diff, diff, squares)
    left = n - whole
    diff = load_first(X, (i, whole), left, squares) - load_first(Y, (j, whole), left, squares)
    return total(fma(diff, diff, squares))
