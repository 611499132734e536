"""The objective, sum_i sign_i E[G(y_i)], and what one pass over the signals tells of y = W z."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._ica.contrasts import Contrast
from skunsup._ica.signals import Signals


class Iterate(NamedTuple):
    """Directions, and the means over the samples that go with each of them."""

    W: NDArray
    cross_moments: NDArray  # E[g(y) z]
    mean_g_prime: NDArray  # E[g'(y)]
    non_gaussianity: NDArray  # E[y g(y) - g'(y)]: 0 for a Gaussian, and the kurtosis for a cube.
    scale: NDArray  # The size of those two terms. Tolerances are relative to it.

    @property
    def signs(self) -> NDArray:
        """+1 where a source is a maximum of the contrast, and -1 where it is a minimum."""
        return np.copysign(1, self.non_gaussianity)


class Solution(NamedTuple):
    iterate: Iterate
    n_iter: int
    converged: bool


class Objective(NamedTuple):
    signals: Signals
    contrast: Contrast
    advance: Advance

    def at(self, W: NDArray) -> Iterate:
        """In the precision of the signals."""
        n_samples, dtype = self.signals.n_samples, self.signals.dtype
        W = W.astype(dtype, copy=False)
        cross_moments, g_prime = (
            np.multiply(sums, 1 / n_samples, dtype=dtype)
            for sums in self.signals.sum(self.contrast, W)
        )
        y_g = np.einsum("ij,ij->i", cross_moments, W)
        self.advance()
        return Iterate(W, cross_moments, g_prime, y_g - g_prime, (abs(y_g) + abs(g_prime)) / 2)
