"""Symmetric decorrelation: the orthogonal matrix nearest to W, which is (W W.T)^(-1/2) W."""

import math

import numpy as np
from numpy.typing import NDArray

_SMALL = 16  # Up to this size, one call of LAPACK is quicker than a few of NumPy.
_MAX_STEPS = 50
_LONG_STEPS, _LENGTHENING = 4, 1.5  # Small singular values then grow by 2.25 a step, not by 1.5.


def nearest_orthogonal(W: NDArray) -> NDArray:
    if len(W) > _SMALL and (result := _newton_schulz(W)) is not None:
        return result
    left, _, right = np.linalg.svd(W)
    return left @ right


def _newton_schulz(W: NDArray) -> NDArray | None:
    """Repeat W <- (3 I - W W.T) W / 2, which takes singular values in (0, sqrt(3)) to 1.

    It is several times quicker than an SVD. None means that W is singular.
    """
    n_long, last_error = 0, np.finfo(W.dtype).eps  # A step squares the error.
    for step in range(_MAX_STEPS):
        excess = _plus_identity(W @ W.T, -1)
        squared_error = np.vdot(excess, excess)
        if step == 0 and not squared_error < 4:
            gram = W @ W.T
            bound = float(abs(gram).sum(axis=1).max()) or 1.0  # Of its eigenvalues.
            W, excess, n_long = W / math.sqrt(bound), _plus_identity(gram / bound, -1), _LONG_STEPS
        factor = _LENGTHENING if step < n_long else 1.0  # The step is taken from factor * W.
        excess *= -0.5 * factor**3
        W = _plus_identity(excess, 1.5 * factor - 0.5 * factor**3) @ W
        if step >= n_long and squared_error < last_error:
            return W
    return None


def _plus_identity(matrix: NDArray, multiple: float) -> NDArray:
    matrix.ravel()[:: len(matrix) + 1] += multiple
    return matrix
