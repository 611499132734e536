"""From whitened signals to the rotation that makes them independent."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._ica.constraints import Constraint, Rotation, Sphere
from skunsup._ica.fixed_point import fixed_point
from skunsup._ica.objective import Climb, Objective, Point
from skunsup._ica.picard import picard

_NUDGES = 5


class Unmixing(NamedTuple):
    W: NDArray
    n_iter: int
    converged: bool


def parallel(
    objective: Objective,
    start: NDArray | None,
    *,
    tol: float,
    max_iter: int,
    rng: np.random.RandomState,
) -> Unmixing:
    """All the sources together. Any sample gives only a start: the end is that of all the data."""
    sample = None
    if start is None:
        start, sample = _random_start(objective, rng)
    if sample is None:
        end = _climb(objective, Rotation(), start, tol=tol, max_iter=max_iter)
    else:
        # There is no use in solving a sample past the sampling error of its gradient.
        rough_tol = max(tol, 0.3 / math.sqrt(sample.signals.n_samples))
        rough = _climb(sample, Rotation(), start, tol=rough_tol, max_iter=max_iter).point
        end = _finish(objective, Rotation(), rough.W, tol=tol, max_iter=max_iter)
    return Unmixing(end.point.W, end.n_iter, end.converged)


def deflation(
    objective: Objective,
    start: NDArray | None,
    *,
    tol: float,
    max_iter: int,
    rng: np.random.RandomState,
) -> Unmixing:
    """One source after another, each orthogonal to those before it."""
    climb = _climb
    if start is None:
        # Each source hands its error on, and a Gaussian one is all error: take the clearest first.
        start, sample = _random_start(objective, rng)
        rough = fixed_point(sample or objective, Rotation(), start, tol=tol, max_iter=max_iter)
        start, climb = rough.point.W[np.argsort(-abs(rough.point.excess))], _finish
    W, n_iter, converged = np.empty_like(start), 0, True
    for i in range(len(W)):
        end = climb(objective, Sphere(W[:i]), start[i : i + 1], tol=tol, max_iter=max_iter)
        W[i], n_iter, converged = end.point.W[0], max(n_iter, end.n_iter), converged & end.converged
    return Unmixing(W, n_iter, converged)


ALGORITHMS = {"parallel": parallel, "deflation": deflation}


def _random_start(
    objective: Objective, rng: np.random.RandomState
) -> tuple[NDArray, Objective | None]:
    """Random directions and, if the data is long, a sample to improve them on."""
    start = rng.normal(size=(objective.signals.n_signals,) * 2)
    sample = objective.signals.sample(rng)
    return start, None if sample is None else objective._replace(signals=sample)


def _climb(
    objective: Objective, constraint: Constraint, start: NDArray, *, tol: float, max_iter: int
) -> Climb:
    """Fixed-point steps while they gain, and then Picard-O."""
    point, n_iter, converged = fixed_point(objective, constraint, start, tol=tol, max_iter=max_iter)
    if converged:
        return Climb(point, n_iter, converged)
    signs = _likely_signs(point, objective.signals.n_samples)
    if (signs != point.signs).any():
        limit = min(_NUDGES, max_iter - n_iter)
        nudged = picard(objective, constraint, point, tol=tol, max_iter=limit, fixed_signs=signs)
        point, n_iter = nudged.point, n_iter + nudged.n_iter
    end = picard(objective, constraint, point, tol=tol, max_iter=max_iter - n_iter)
    return end._replace(n_iter=n_iter + end.n_iter)


def _finish(
    objective: Objective, constraint: Constraint, start: NDArray, *, tol: float, max_iter: int
) -> Climb:
    """Picard-O alone, from a start so good that a fixed-point step could only spoil it."""
    point = objective.at(constraint.nearest(start))
    return picard(objective, constraint, point, tol=tol, max_iter=max_iter)


def _likely_signs(point: Point, n_samples: int) -> NDArray:
    """A faint source, on a side of the Gaussian that chance explains, joins the typical one.

    Left alone, it would settle there, in a poorer optimum.
    """
    chance = point.size * math.sqrt(len(point.W) / n_samples)
    typical = np.sort(point.excess)[len(point.W) // 2]
    return np.copysign(1.0, point.excess + np.clip(typical / 2, -chance, chance))
