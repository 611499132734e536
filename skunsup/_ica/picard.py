"""Picard-O (Ablin, Cardoso and Gramfort 2018), which has FastICA's solutions and does not stall.

It is L-BFGS on the contrast, preconditioned by the curvature that independent sources would have.
"""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._ica.constraints import Constraint
from skunsup._ica.lbfgs import Memory
from skunsup._ica.objective import Climb, Objective, Point

_MAX_BACKTRACKS = 8
_LONG_STEPS = 20  # Iterations after which a source turns by half a radian at most, not by one.
_MAX_FLIPS = 8  # A source on the border of sub- and super-Gaussian could change sides for ever.
_TINY = np.finfo(np.float64).tiny


def picard(
    objective: Objective,
    constraint: Constraint,
    point: Point,
    *,
    tol: float,
    max_iter: int,
    fixed_signs: NDArray | None = None,
) -> Climb:
    """Without `fixed_signs`, each source's sign follows its side of the Gaussian."""
    signs = point.signs if fixed_signs is None else fixed_signs
    flips_left = np.full(len(signs), _MAX_FLIPS if fixed_signs is None else 0)
    gradient, memory = constraint.gradient(point, signs), Memory(point.W.size)
    sampling_error = 1 / math.sqrt(objective.signals.n_samples)
    for n_iter in range(max_iter):
        if constraint.is_flat(point, gradient, tol):
            return Climb(point, n_iter, converged=True)
        # Between Gaussian sources, the only curvature is that of the sampling error.
        curvatures = np.maximum(abs(point.excess), sampling_error * point.size + _TINY)
        step = memory.newton_step(gradient, constraint.per_angle(curvatures))
        # Slopes can misjudge a long step. Lowering the limit on angles ends any cycle of those.
        step /= max(1.0, math.sqrt((step * step).sum(axis=1).max()) * (1 + n_iter / _LONG_STEPS))
        point, step, uphill = _line_search(objective, constraint, point, signs, gradient, step)
        memory.add(step, gradient - uphill)
        gradient = uphill
        flipped = signs * point.excess * flips_left < 0
        if flipped.any():  # The objective is now another.
            signs, flips_left = np.where(flipped, -signs, signs), flips_left - flipped
            gradient, memory = constraint.gradient(point, signs), Memory(point.W.size)
    return Climb(point, max_iter, constraint.is_flat(point, gradient, tol))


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
    shrink = 1.0
    for _ in range(_MAX_BACKTRACKS):
        step = shrink * step
        end = objective.at(constraint.turn(start.W, step))
        end_gradient = constraint.gradient(end, signs)
        start_slope, end_slope = np.vdot(gradient, step), np.vdot(end_gradient, step)
        if end_slope >= -0.9 * abs(start_slope):
            break
        shrink = max(0.1, abs(start_slope) / (abs(start_slope) - end_slope))
    return end, step, end_gradient
