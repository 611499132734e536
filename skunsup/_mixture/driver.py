"""A whole fit by expectation-maximisation (Dempster, Laird and Rubin 1977)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._mixture.acceleration import Momentum
from skunsup._mixture.model import Mixture
from skunsup._mixture.problem import Problem
from skunsup._mixture.start import kmeans_start, split_and_merged

_TRIAL_STEPS, _TRIAL_TOL = 6, 1e-3  # After which the best start goes on alone.
_FEW_ROWS = 4096  # Chance gives such a table more local maxima, so it is searched twice as hard.


class Run(NamedTuple):
    mixture: Mixture
    collapsed: NDArray  # For each covariance: see `Regulariser`.
    log_likelihoods: tuple[float, ...] = ()  # Before each M-step.
    change: float = math.inf  # Of the log-likelihood in the last step, if that was a plain one.
    is_partition: bool = False  # Whether the mixture has the moments of one.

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
    while run.change >= tol and len(run.log_likelihoods) < max_iter:
        gaussians, statistics = momentum.expect(run.mixture, run.collapsed, run.log_likelihood)
        mixture = problem.maximise(gaussians, statistics)
        collapsed = problem.regulariser.have_collapsed(mixture.covariances)
        if run.log_likelihoods:  # A component that only starts with too few rows may recover.
            collapsed |= run.collapsed
        before = problem.hard_log_likelihood(gaussians) if run.is_partition else run.log_likelihood
        change = momentum.trusted(abs(statistics.log_likelihood - before), tol)
        run = Run(mixture, collapsed, (*run.log_likelihoods, statistics.log_likelihood), change)
        advance()
    return run


def begin(problem: Problem, start: Mixture, *, is_partition: bool = False) -> Run:
    collapsed = problem.regulariser.have_collapsed(start.covariances)
    return Run(start, collapsed, is_partition=is_partition)


def fit_mixture(
    problem: Problem,
    n_components: int,
    rng: np.random.RandomState,
    n_init: int,
    max_iter: int,
    tol: float,
    advance: Advance = silent,
) -> Run:
    runs: list[Run] = []
    for _ in range(n_init):
        trial = _best_trial(problem, n_components, rng, max_iter, advance)
        runs = [_likeliest([*runs, em(problem, trial, max_iter, tol, advance)])]
    return runs[0]


def _best_trial(
    problem: Problem, n_components: int, rng: np.random.RandomState, max_iter: int, advance: Advance
) -> Run:
    """A short run from k-means, or from a start that is made by splitting and merging."""
    n_splits = 2 if problem.rows.shape[0] < _FEW_ROWS else 1
    n_steps = min(n_splits * _TRIAL_STEPS, max_iter)

    def trial_from(start: Mixture) -> Run:
        return em(problem, begin(problem, start, is_partition=True), n_steps, _TRIAL_TOL, advance)

    best = trial_from(source := kmeans_start(problem, n_components, rng))
    # Clusters that gain nothing by sharing their rows do not overlap, so none cuts a group.
    if n_components == 1 or (len(best.log_likelihoods) == 1 and best.change < _TRIAL_TOL):
        return best
    for _ in range(n_splits):
        other = trial_from(split_and_merged(problem, source, rng))
        best = _likeliest([run for run in (best, other) if run.is_sound] or [best])
        source = best.mixture
    return best


def _likeliest(runs: list[Run]) -> Run:
    """The first of the likeliest, up to rounding."""
    highest = max(run.log_likelihood for run in runs)
    return next(run for run in runs if run.log_likelihood >= highest - 1e-9)
