"""Picard-O (Ablin, Cardoso and Gramfort 2018), which has FastICA's solutions and does not stall.

It is L-BFGS on the contrast, preconditioned by the curvature that independent sources would have.
"""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._ica.constraints import Constraint
from skunsup._ica.lbfgs import Memory
from skunsup._ica.objective import Iterate, Objective, Solution

_MAX_BACKTRACKS = 8
_LONG_STEPS = 20  # Iterations after which a source turns by half a radian at most, not by one.
_MAX_FLIPS = 8  # A source on the border of sub- and super-Gaussian could change sides for ever.


def picard(
    objective: Objective,
    constraint: Constraint,
    iterate: Iterate,
    *,
    tol: float,
    max_iter: int,
    fixed_signs: NDArray | None = None,
) -> Solution:
    """Without `fixed_signs`, each source's sign follows its side of the Gaussian."""
    signs = iterate.signs if fixed_signs is None else fixed_signs
    flips_left = np.full(len(signs), _MAX_FLIPS if fixed_signs is None else 0)
    gradient = constraint.gradient(iterate, signs)
    memory = Memory(gradient)
    for n_iter in range(max_iter):
        if constraint.is_stationary(iterate, gradient, tol):
            return Solution(iterate, n_iter, converged=True)
        hessian = constraint.per_angle(_curvatures(iterate, objective.signals.n_samples))
        step = _limit_angles(memory.newton_step(gradient, hessian), n_iter)
        iterate, step, new_gradient = _line_search(
            objective, constraint, iterate, signs, gradient, step
        )
        memory.add(step, gradient - new_gradient)
        gradient = new_gradient
        flipped = signs * iterate.non_gaussianity * flips_left < 0
        if flipped.any():  # The objective has changed, so L-BFGS starts again.
            signs, flips_left = np.where(flipped, -signs, signs), flips_left - flipped
            gradient, memory = constraint.gradient(iterate, signs), Memory(gradient)
    return Solution(iterate, max_iter, constraint.is_stationary(iterate, gradient, tol))


def _curvatures(iterate: Iterate, n_samples: int) -> NDArray:
    """|E[y g(y) - g'(y)]|, or for a Gaussian source its sampling error."""
    floor = iterate.scale / math.sqrt(n_samples) + np.finfo(iterate.W.dtype).tiny
    return np.maximum(abs(iterate.non_gaussianity), floor)


def _limit_angles(step: NDArray, n_iter: int) -> NDArray:
    """The line search can misjudge a long step. A falling limit ends any cycle of such steps."""
    largest = math.sqrt(np.einsum("ij,ij->i", step, step).max())
    return step / max(1.0, largest * (1 + n_iter / _LONG_STEPS))


def _line_search(
    objective: Objective,
    constraint: Constraint,
    start: Iterate,
    signs: NDArray,
    gradient: NDArray,
    step: NDArray,
) -> tuple[Iterate, NDArray, NDArray]:
    """Shorten the step until the objective rises. Return its end, the step and the gradient there.

    The gain is judged from the slopes at both ends, as Hager and Zhang (2005) do. That needs no
    values of the contrast, which a user's function does not give and float32 would blur.
    """
    shrink = 1.0
    for _ in range(_MAX_BACKTRACKS):
        step = shrink * step
        end = objective.at(constraint.move(start.W, step))
        end_gradient = constraint.gradient(end, signs)
        start_slope, end_slope = abs(np.vdot(gradient, step)), np.vdot(end_gradient, step)
        if end_slope >= -0.9 * start_slope:
            break
        shrink = max(0.1, float(start_slope / (start_slope - end_slope)))
    return end, step, end_gradient
