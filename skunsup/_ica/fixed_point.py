"""FastICA's fixed-point iteration (Hyvärinen 1999).

It takes the sources to be independent. Where they are, it converges in a few steps. Elsewhere it
soon comes near an optimum, and then overshoots it again and again.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._ica.constraints import Constraint
from skunsup._ica.objective import Iterate, Objective, Solution

_GAIN, _PATIENCE = 1.01, 3  # It has stalled when three steps do not improve on the best by 1%.


def fixed_point(
    objective: Objective, constraint: Constraint, W: NDArray, *, tol: float, max_iter: int
) -> Solution:
    """Repeat w <- E[g(y) z] - E[g'(y)] w and decorrelate, until that converges or stalls."""
    stopping = _StoppingRule(constraint, tol)
    for n_iter in range(max_iter + 1):
        iterate = objective.at(constraint.nearest(W))
        if stopping.is_met(iterate, n_iter):
            break
        W = iterate.cross_moments - iterate.mean_g_prime[:, None] * iterate.W
        W *= iterate.signs[:, None]  # So that no source changes sign with each step.
    return Solution(iterate, n_iter, stopping.converged)


class _StoppingRule:
    def __init__(self, constraint: Constraint, tol: float) -> None:
        self.converged, self._constraint, self._tol = False, constraint, tol
        self._best, self._best_iter, self._last_norm = 0.0, 0, 0.0

    def is_met(self, iterate: Iterate, n_iter: int) -> bool:
        non_gaussianity = float(abs(iterate.non_gaussianity).sum())
        if non_gaussianity > _GAIN * self._best:
            self._best, self._best_iter = non_gaussianity, n_iter
        gradient = self._constraint.gradient(iterate, iterate.signs)
        self.converged = self._constraint.is_stationary(iterate, gradient, self._tol)
        if not self.converged:
            self._last_norm = 0.0
            return n_iter - self._best_iter >= _PATIENCE
        # A saddle point is stationary too, but the gradient grows with the next step from it.
        last_norm, self._last_norm = self._last_norm, float(np.linalg.norm(gradient))
        return self._last_norm <= last_norm
