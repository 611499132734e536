"""Nesterov's momentum for EM, restarted whenever the likelihood falls."""

import math

from numpy.typing import NDArray

from skunsup._mixture.model import Gaussians, Mixture, Statistics
from skunsup._mixture.problem import Problem


class Momentum:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._previous: Mixture | None = None
        self._n_steps = -1  # Since the last restart. Most runs end within three plain ones.
        self._extrapolated = False  # Whether the last E-step was.

    def expect(
        self, mixture: Mixture, collapsed: NDArray, least: float
    ) -> tuple[Gaussians, Statistics]:
        """The E-step beyond `mixture` if the log-likelihood there is above `least`, else at it."""
        problem, previous, self._previous = self._problem, self._previous, mixture
        self._n_steps += 1
        if previous is not None and self._n_steps > 2:
            beta = (self._n_steps - 1) / (self._n_steps + 2)
            ahead = (now + beta * (now - then) for now, then in zip(mixture, previous, strict=True))
            if (gaussians := problem.densities(Mixture(*ahead), collapsed)) is not None:
                statistics = problem.expect(gaussians)
                if statistics.log_likelihood > least:
                    self._extrapolated = True
                    return gaussians, statistics
                self._n_steps = 1
        self._extrapolated, gaussians = False, problem.densities(mixture, collapsed)
        assert gaussians is not None
        return gaussians, problem.expect(gaussians)

    def trusted(self, change: float, tol: float) -> float:
        """A step that overshot can gain little too, so only a plain step may end a run."""
        if change < tol:
            self._n_steps = 1
        return math.inf if self._extrapolated else change
