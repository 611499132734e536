"""From whitened signals to the rotation that makes them independent."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._ica.constraints import Constraint, Rotation, Sphere
from skunsup._ica.fixed_point import fixed_point
from skunsup._ica.objective import Iterate, Objective, Solution
from skunsup._ica.picard import picard

_FIXED_SIGN_STEPS = 5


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
    sample, solve = None, _solve
    if start is None:
        start, sample = _random_start(objective, rng)
    if sample is not None:
        # There is no use in solving a sample past the sampling error of its gradient.
        rough_tol = max(tol, 0.3 / math.sqrt(sample.signals.n_samples))
        rough = _solve(sample, Rotation(), start, tol=rough_tol, max_iter=max_iter)
        start, solve = rough.iterate.W, _refine
    end = solve(objective, Rotation(), start, tol=tol, max_iter=max_iter)
    return Unmixing(end.iterate.W, end.n_iter, end.converged)


def deflation(
    objective: Objective,
    start: NDArray | None,
    *,
    tol: float,
    max_iter: int,
    rng: np.random.RandomState,
) -> Unmixing:
    """One source after another, each orthogonal to those before it."""
    solve = _solve
    if start is None:
        # Each source passes its error on to the later ones, so the least Gaussian go first.
        start, sample = _random_start(objective, rng)
        rough = fixed_point(sample or objective, Rotation(), start, tol=tol, max_iter=max_iter)
        start, solve = rough.iterate.W[np.argsort(-abs(rough.iterate.non_gaussianity))], _refine
    W, n_iter, converged = np.empty(start.shape), 0, True
    for i in range(len(W)):
        sphere = Sphere(W[:i])
        end = solve(objective, sphere, start[i : i + 1], tol=tol, max_iter=max_iter)
        W[i] = sphere.nearest(end.iterate.W)[0]  # Now to the precision of float64.
        n_iter, converged = max(n_iter, end.n_iter), converged & end.converged
    return Unmixing(W, n_iter, converged)


ALGORITHMS = {"parallel": parallel, "deflation": deflation}


def _random_start(
    objective: Objective, rng: np.random.RandomState
) -> tuple[NDArray, Objective | None]:
    """Random directions and, if the data is long, a sample to improve them on."""
    start = rng.normal(size=(objective.signals.n_signals,) * 2)
    sample = objective.signals.sample(rng)
    return start, None if sample is None else objective._replace(signals=sample)


def _solve(
    objective: Objective, constraint: Constraint, start: NDArray, *, tol: float, max_iter: int
) -> Solution:
    """Fixed-point steps while they gain, and then Picard-O."""
    iterate, n_iter, converged = fixed_point(
        objective, constraint, start, tol=tol, max_iter=max_iter
    )
    if converged:
        return Solution(iterate, n_iter, converged)
    signs = _likely_signs(iterate, objective.signals.n_samples)
    if (signs != iterate.signs).any():
        limit = min(_FIXED_SIGN_STEPS, max_iter - n_iter)
        moved = picard(objective, constraint, iterate, tol=tol, max_iter=limit, fixed_signs=signs)
        iterate, n_iter = moved.iterate, n_iter + moved.n_iter
    end = picard(objective, constraint, iterate, tol=tol, max_iter=max_iter - n_iter)
    return end._replace(n_iter=n_iter + end.n_iter)


def _refine(
    objective: Objective, constraint: Constraint, start: NDArray, *, tol: float, max_iter: int
) -> Solution:
    """Picard-O alone, from a start so good that a fixed-point step could only spoil it."""
    iterate = objective.at(constraint.nearest(start))
    return picard(objective, constraint, iterate, tol=tol, max_iter=max_iter)


def _likely_signs(iterate: Iterate, n_samples: int) -> NDArray:
    """If a source's sub- or super-Gaussian sign is not significant, use the majority's.

    With the sign that it has by chance, it would settle in a poorer optimum.
    """
    chance = iterate.scale * math.sqrt(len(iterate.W) / n_samples)
    median = np.sort(iterate.non_gaussianity)[len(iterate.W) // 2]
    return np.copysign(1, iterate.non_gaussianity + np.clip(median / 2, -chance, chance))
