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
    identity, n_long = np.eye(len(W), dtype=W.dtype), 0
    last_error = math.sqrt(np.finfo(W.dtype).eps)  # A step squares the error.
    for step in range(_MAX_STEPS):
        gram = W @ W.T
        error = np.linalg.norm(gram - identity)
        if step == 0 and error > 2:
            bound = float(abs(gram).sum(axis=1).max()) or 1.0  # Of its eigenvalues.
            W, gram, n_long = W / math.sqrt(bound), gram / bound, _LONG_STEPS
        factor = _LENGTHENING if step < n_long else 1.0  # The step is taken from factor * W.
        gram *= -0.5 * factor**3
        gram.ravel()[:: len(W) + 1] += 1.5 * factor
        W = gram @ W
        if step >= n_long and error < last_error:
            return W
    return None
