"""FastICA's fixed-point iteration (Hyvärinen 1999).

It takes the sources to be independent. Where they are, it converges in a few steps. Elsewhere its
long strides soon reach a good region, and then overshoot for ever.
"""

import numpy as np
from numpy.typing import NDArray

from skunsup._ica.constraints import Constraint
from skunsup._ica.objective import Climb, Objective

_GAIN, _PATIENCE = 1.01, 3  # It has stalled when three steps do not beat its record by 1%.


def fixed_point(
    objective: Objective, constraint: Constraint, W: NDArray, *, tol: float, max_iter: int
) -> Climb:
    """Iterate until it converges or stalls."""
    record, last_gain, last_steepness = 0.0, 0, 0.0
    for n_iter in range(max_iter + 1):
        point = objective.at(constraint.nearest(W))
        signs, non_gaussianity = point.signs, abs(point.excess).sum()
        if non_gaussianity > _GAIN * record:
            record, last_gain = non_gaussianity, n_iter
        gradient = constraint.gradient(point, signs)
        steepness = np.vdot(gradient, gradient)
        converged = constraint.is_flat(point, gradient, tol)
        # An even blend of sources is flat too, but a step from there leads to a steeper slope.
        settled, stalled = steepness <= last_steepness, n_iter - last_gain >= _PATIENCE
        if settled if converged else stalled:
            break
        last_steepness = steepness if converged else 0.0
        W = signs[:, None] * (point.cross - point.slopes[:, None] * point.W)
    return Climb(point, n_iter, converged)
