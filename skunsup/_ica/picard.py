"""Picard-O (Ablin, Cardoso and Gramfort 2018), which has FastICA's solutions and does not stall.

It is L-BFGS on the contrast, preconditioned by the curvature that independent sources would have.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._ica.constraints import Constraint
from skunsup._ica.lbfgs import Memory
from skunsup._ica.objective import Objective, Point

_MAX_BACKTRACKS = 8
_MAX_FLIPS = 8  # A source on the border of sub- and super-Gaussian could change sides for ever.
_TINY = np.finfo(np.float64).tiny


class Solution(NamedTuple):
    W: NDArray
    n_iter: int
    converged: bool


def picard(
    objective: Objective, constraint: Constraint, point: Point, *, tol: float, max_iter: int
) -> Solution:
    signs, flips, memory = point.signs, np.zeros(len(point.W)), Memory(point.W.size)
    gradient = constraint.gradient(point, signs)
    sampling_error = 1 / math.sqrt(objective.signals.n_samples)
    for n_iter in range(max_iter):
        if constraint.is_flat(point, gradient, tol):
            return Solution(point.W, n_iter, converged=True)
        # Between Gaussian sources, the only curvature is that of the sampling error.
        curvatures = np.maximum(abs(point.excess), sampling_error * point.size + _TINY)
        step = memory.newton_step(gradient, constraint.per_angle(curvatures))
        point, step, new_gradient = _line_search(
            objective, constraint, point, signs, gradient, step
        )
        memory.add(step, gradient - new_gradient)
        gradient = new_gradient
        flipped = (signs * point.excess < 0) & (flips < _MAX_FLIPS)
        if flipped.any():  # The objective is now another.
            signs, flips = np.where(flipped, -signs, signs), flips + flipped
            gradient, memory = constraint.gradient(point, signs), Memory(point.W.size)
    return Solution(point.W, max_iter, constraint.is_flat(point, gradient, tol))


def _line_search(
    objective: Objective,
    constraint: Constraint,
    start: Point,
    signs: NDArray,
    gradient: NDArray,
    step: NDArray,
) -> tuple[Point, NDArray, NDArray]:
    """Shorten the step until it climbs. Return its end, the step and the gradient there.

    The gain is judged from the slopes at both ends, as Hager and Zhang (2005) do. That needs no
    values of the contrast, which a user's function does not give and float32 would blur.
    """
    shrink = 1 / max(1.0, math.sqrt((step * step).sum(axis=1).max()))  # To a radian at most.
    for _ in range(_MAX_BACKTRACKS):
        step = shrink * step
        end = objective.at(constraint.turn(start.W, step))
        end_gradient = constraint.gradient(end, signs)
        start_slope, end_slope = np.vdot(gradient, step), np.vdot(end_gradient, step)
        if end_slope >= -0.9 * abs(start_slope):
            break
        shrink = max(0.1, abs(start_slope) / (abs(start_slope) - end_slope))
    return end, step, end_gradient
