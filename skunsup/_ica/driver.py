"""From whitened signals to the rotation that makes them independent."""

import math

import numpy as np
from numpy.typing import NDArray

from skunsup._ica.constraints import Constraint, Rotation, Sphere
from skunsup._ica.fixed_point import fixed_point
from skunsup._ica.objective import Objective
from skunsup._ica.picard import Solution, picard


def unmix(
    objective: Objective,
    start: NDArray | None,
    *,
    algorithm: str,
    tol: float,
    max_iter: int,
    rng: np.random.RandomState,
) -> Solution:
    """The solution on all the samples, from a given start or else from our own."""
    limits = {"tol": tol, "max_iter": max_iter}
    if start is not None:
        if algorithm == "deflation":
            return _deflate(objective, start, **limits)
        return _solve(objective, Rotation(), start, **limits)

    start = rng.normal(size=(objective.signals.n_signals,) * 2)
    sample = objective.signals.sample(rng)
    rehearsal = objective._replace(signals=sample) if sample else objective
    if algorithm == "deflation":
        # Each source hands its error on, and a Gaussian one is all error: take the clearest first.
        rough, _ = fixed_point(rehearsal, Rotation(), start, **limits)
        return _deflate(objective, rough.W[np.argsort(-abs(rough.excess))], **limits)
    if sample is None:
        return _solve(objective, Rotation(), start, **limits)
    # There is no use in solving the sample far more exactly than it mirrors the whole.
    rough_tol = max(tol, 0.1 / math.sqrt(sample.n_samples))
    start = _solve(rehearsal, Rotation(), start, tol=rough_tol, max_iter=max_iter).W
    return picard(objective, Rotation(), objective.at(start), **limits)


def _solve(
    objective: Objective, constraint: Constraint, start: NDArray, *, tol: float, max_iter: int
) -> Solution:
    point, n_iter = fixed_point(objective, constraint, start, tol=tol, max_iter=max_iter)
    solution = picard(objective, constraint, point, tol=tol, max_iter=max_iter - n_iter)
    return solution._replace(n_iter=n_iter + solution.n_iter)


def _deflate(objective: Objective, start: NDArray, *, tol: float, max_iter: int) -> Solution:
    W, n_iter, converged = np.empty_like(start), 0, True
    for i in range(len(W)):
        one = _solve(objective, Sphere(W[:i]), start[i : i + 1], tol=tol, max_iter=max_iter)
        W[i], n_iter, converged = one.W[0], max(n_iter, one.n_iter), converged and one.converged
    return Solution(W, n_iter, converged)
