"""A whole fit by expectation-maximisation (Dempster, Laird and Rubin 1977)."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._mixture.acceleration import Momentum
from skunsup._mixture.merging import merged
from skunsup._mixture.model import Mixture
from skunsup._mixture.problem import Problem
from skunsup._mixture.sample import search_sample
from skunsup._mixture.start import opposite_stretches, random_cells, split_and_merged, ward_start

_TRIAL_STEPS, _TRIAL_TOL = 30, 5e-4  # Of the runs that compare the starts. The tol is per column.
_SLIGHT_OVERLAP = 0.02
_FEW_COLUMNS, _FEW_COMPONENTS = 16, 24
_CELL_STEPS = 3  # In which cells take the shapes of their groups, before they are merged.


class Run(NamedTuple):
    mixture: Mixture
    collapsed: NDArray  # For each covariance: see `Regulariser`.
    log_likelihoods: tuple[float, ...] = ()  # Before each M-step.
    change: float = math.inf  # Of the log-likelihood in the last step, if that was a plain one.
    has_moments: bool = True  # Whether the mixture has those of a partition of these very rows.

    @property
    def log_likelihood(self) -> float:
        return self.log_likelihoods[-1] if self.log_likelihoods else -math.inf

    @property
    def is_sound(self) -> bool:
        """Whether the likelihood owes little to collapsed components, beyond a few outliers."""
        return (self.mixture.weights * self.collapsed).sum() < 0.05

    def may_beat(self, rival: "Run | None") -> bool:
        """Whether a whole trial of steps like the last would do so."""
        if rival is None or len(self.log_likelihoods) < 2:
            return True
        before, last = self.log_likelihoods[-2:]
        return last + _TRIAL_STEPS * (last - before) >= rival.log_likelihood or not rival.is_sound


def em(
    problem: Problem,
    run: Run,
    max_iter: int,
    tol: float,
    advance: Advance = silent,
    rival: Run | None = None,
) -> Run:
    """Go on until a plain step changes the mean log-likelihood by less than `tol`."""
    momentum = Momentum(problem)
    while run.change >= tol and len(run.log_likelihoods) < max_iter and run.may_beat(rival):
        gaussians, statistics = momentum.expect(run.mixture, run.collapsed, run.log_likelihood)
        mixture = problem.maximise(gaussians, statistics)
        collapsed = problem.regulariser.have_collapsed(mixture.covariances)
        if run.log_likelihoods:  # A component that only starts with too few rows may recover.
            collapsed |= run.collapsed
        change = abs(statistics.log_likelihood - run.log_likelihood)
        # If the components share no rows, which shows at once, the M-step has nothing to change.
        if run.has_moments and len(run.log_likelihoods) < 2:
            shared = statistics.log_likelihood - problem.hard_log_likelihood(gaussians)
            change = min(change, abs(shared))
        history = *run.log_likelihoods, statistics.log_likelihood
        run = Run(mixture, collapsed, history, momentum.trusted(change, tol))
        advance()
    return run


def begin(problem: Problem, start: Mixture, *, has_moments: bool = False) -> Run:
    collapsed = problem.regulariser.have_collapsed(start.covariances)
    return Run(start, collapsed, has_moments=has_moments)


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
        sample = problem if n_components == 1 else search_sample(problem, n_components, rng)
        run = _best_trial(sample, n_components, rng, min(_TRIAL_STEPS, max_iter), advance)
        problem.regulariser = sample.regulariser
        if sample.n_present < problem.n_present:
            run = begin(problem, run.mixture)
        runs = [_likeliest([*runs, em(problem, run, max_iter, tol, advance)])]
    return runs[0]


def _best_trial(
    problem: Problem, n_components: int, rng: np.random.RandomState, n_steps: int, advance: Advance
) -> Run:
    """Of short runs from up to five starts. Those from the same cells tend to fail together."""
    kind, d, runs = problem.covariance_type, problem.rows.shape[1], list[Run]()
    tol = d * _TRIAL_TOL

    def best() -> Run:
        return _likeliest([run for run in runs if run.is_sound] or runs[:1])

    def all_agree() -> bool:
        return all(abs(run.log_likelihood - runs[0].log_likelihood) < 3 * tol for run in runs)

    def try_from(start: Mixture) -> Run:
        run = begin(problem, start, has_moments=True)
        runs.append(em(problem, run, n_steps, tol, advance, best() if runs else None))
        return runs[-1]

    if n_components == 1:
        return try_from(problem.around(np.zeros((1, d))))
    cells = random_cells(problem, n_components, rng)
    first = try_from(ward_start(problem, cells, n_components))
    # With too few rows for the matrices, every start collapses, and merging them is dear.
    if kind == "full" and problem.n_present <= n_components * d and not first.is_sound:
        return first
    # Components that hardly overlap cut no group, but they may have joined the wrong ones.
    if _overlap(problem, first) < _SLIGHT_OVERLAP:
        try_from(merged(problem.around(cells.means), n_components, kind))
        if all_agree():
            return best()
    # Over many columns or components, stretches average out, and steps on the cells are dear.
    is_small = d <= _FEW_COLUMNS and n_components <= _FEW_COMPONENTS
    for stretch in opposite_stretches(d, rng)[: 2 if is_small else 1]:
        cells = problem.around(random_cells(problem, n_components, rng, stretch).means, stretch)
        if is_small:
            cells = em(problem, begin(problem, cells), _CELL_STEPS, tol, advance).mixture
        try_from(merged(cells, n_components, kind))
        if len(runs) > 2 and all_agree():
            return best()
    try_from(split_and_merged(problem, best().mixture, rng))
    return best()


def _overlap(problem: Problem, run: Run) -> float:
    """The mean entropy of the responsibilities, once the run has converged."""
    gaussians = problem.densities(run.mixture, run.collapsed)
    assert gaussians is not None
    return run.log_likelihood - problem.hard_log_likelihood(gaussians)


def _likeliest(runs: list[Run]) -> Run:
    """The first of the likeliest, up to rounding."""
    highest = max(run.log_likelihood for run in runs)
    return next(run for run in runs if run.log_likelihood >= highest - 1e-9)
