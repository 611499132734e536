"""A whole fit by expectation-maximisation (Dempster, Laird and Rubin 1977)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._mixture.acceleration import Momentum
from skunsup._mixture.model import Mixture
from skunsup._mixture.problem import Problem
from skunsup._mixture.start import starts

_TRIAL_STEPS, _TRIAL_TOL = 6, 1e-2  # After which the better of two starts goes on alone.


class Run(NamedTuple):
    mixture: Mixture
    collapsed: NDArray  # For each covariance: see `Regulariser`.
    log_likelihoods: tuple[float, ...] = ()  # Before each M-step.
    converged: bool = False

    @property
    def log_likelihood(self) -> float:
        return self.log_likelihoods[-1] if self.log_likelihoods else -math.inf

    @property
    def is_sound(self) -> bool:
        """Whether the likelihood owes little to collapsed components, beyond a few outliers."""
        return (self.mixture.weights * self.collapsed).sum() < 0.05


def em(problem: Problem, run: Run, max_iter: int, tol: float, advance: Advance = silent) -> Run:
    """Go on until a plain step changes the mean log-likelihood by less than `tol`."""
    momentum = Momentum(problem)
    while len(run.log_likelihoods) < max_iter:
        gaussians, statistics = momentum.expect(run.mixture, run.collapsed, run.log_likelihood)
        mixture = problem.maximise(gaussians, statistics)
        collapsed = problem.regulariser.have_collapsed(mixture.covariances)
        if run.log_likelihoods:  # A component that only starts with too few rows may recover.
            collapsed |= run.collapsed
        change = abs(statistics.log_likelihood - run.log_likelihood)
        run = Run(mixture, collapsed, (*run.log_likelihoods, statistics.log_likelihood))
        advance()
        if change < tol and not momentum.restart():
            return run._replace(converged=True)
    return run


def begin(problem: Problem, start: Mixture) -> Run:
    return Run(start, problem.regulariser.have_collapsed(start.covariances))


def fit_mixture(
    problem: Problem,
    n_components: int,
    rng: np.random.RandomState,
    *,
    n_init: int,
    max_iter: int,
    tol: float,
    advance: Advance = silent,
) -> Run:
    runs: list[Run] = []
    for _ in range(n_init):
        trials = [
            em(problem, begin(problem, start), min(max_iter, _TRIAL_STEPS), _TRIAL_TOL, advance)
            for start in starts(problem, n_components, rng)
        ]
        best = best_of([trial for trial in trials if trial.is_sound] or trials[:1])
        runs = [best_of([*runs, finish(problem, best, max_iter, tol, advance)])]
    return runs[0]


def finish(problem: Problem, trial: Run, max_iter: int, tol: float, advance: Advance) -> Run:
    if trial.converged and abs(trial.log_likelihood - trial.log_likelihoods[-2]) < tol:
        return trial
    return em(problem, trial._replace(converged=False), max_iter, tol, advance)


def best_of(runs: list[Run]) -> Run:
    """The first of the likeliest, up to rounding."""
    highest = max(run.log_likelihood for run in runs)
    return next(run for run in runs if run.log_likelihood >= highest - 1e-9)
