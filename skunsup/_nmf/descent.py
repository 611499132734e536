"""The outer loop of both solvers: alternating updates with momentum, and when to stop."""

import math
from typing import NamedTuple

import numpy as np

from skunsup._core.base.progress import Advance, silent
from skunsup._nmf.objective import FROBENIUS
from skunsup._nmf.solver import Estimate, Solver

_WINDOW = 10  # Momentum makes single steps uneven, so progress is judged over this many.


class Descent(NamedTuple):
    estimate: Estimate
    n_iter: int
    converged: bool


def descend(solver: Solver, tol: float, max_iter: int, advance: Advance = silent) -> Descent:
    """Step until the objective moves by less than `tol` of itself per iteration.

    Momentum grows as in Nesterov's method, and restarts when the objective rises (Ang and Gillis
    2019). The best components that were seen are returned.
    """
    progress, last_restart = Progress(solver, tol), 0
    for n_iter in range(1, max_iter + 1):
        t = n_iter - 1 - last_restart
        measure = n_iter % solver.steps_per_loss == 0 or n_iter == max_iter
        loss = solver.step(momentum=t / (t + 3), measure=measure)
        advance()
        if measure:
            progress.record(loss)
            if progress.has_risen():
                last_restart = n_iter
            if progress.has_converged():
                return Descent(progress.best, n_iter, converged=True)
    return Descent(progress.best, max_iter, converged=False)


class Progress:
    """The values of the objective so far, and the estimate that had the lowest."""

    best: Estimate

    def __init__(self, solver: Solver, tol: float) -> None:
        self._solver, self._tol = solver, tol
        self._losses: list[float] = []
        self._lowest, self._floor = math.inf, 0.0

    def record(self, loss: float) -> None:
        check_loss(loss, self._solver.objective.beta)
        self._losses.append(loss)
        if loss <= self._lowest:
            self._lowest, self.best = loss, self._solver.estimate()

    def has_risen(self) -> bool:
        return len(self._losses) > 1 and self._losses[-1] > self._losses[-2]

    def has_converged(self) -> bool:
        """If float32 cannot tell, the solver goes on in float64."""
        n_recent = _WINDOW // self._solver.steps_per_loss + 1
        if self._tol == 0 or len(self._losses) < n_recent:
            return False
        recent, dtype = self._losses[-n_recent:], self._solver.H.latest.dtype
        self._floor = self._floor or self._loss_floor()
        allowed = _WINDOW * self._tol * (self._reducible_loss() + self._floor)
        rounding = 4 * float(np.finfo(dtype).eps) * self._solver.loss_scale
        spread = max(recent) - min(recent)
        # Sums of equal terms, as in a constant table, round by much more than is usual.
        is_noise = spread <= 256 * rounding and recent[-1] >= recent[0]
        if spread > allowed + rounding and not is_noise:
            return False
        if dtype == np.float64 or (rounding <= allowed and spread <= allowed + rounding):
            return True
        self._solver.switch_to_float64()
        if abs(self._losses[0]) < 10 * rounding:  # The floor came from a loss that was rounding.
            self._floor = 0.0
        self._losses, self._lowest = [], math.inf
        return False

    def _reducible_loss(self) -> float:
        """On text no model explains most of the squared error, so the part explained is used."""
        loss, solver = self._losses[-1], self._solver
        is_frobenius = solver.objective.beta == FROBENIUS
        return abs(min(loss, solver.loss_scale - loss) if is_frobenius else loss)

    def _loss_floor(self) -> float:
        """What progress is compared with if the objective falls by a share of itself for ever.

        It does so if X factorises exactly. So does a penalty on one factor, as the other grows.
        """
        _, on_codes, on_components = self._solver.objective
        evadable = self._solver.penalty() if any(on_codes) != any(on_components) else 0.0
        return _WINDOW * self._tol * abs(self._losses[0]) + evadable


def check_loss(loss: float, beta: float) -> None:
    if not math.isfinite(loss):
        raise ValueError(
            f"The loss overflowed with beta_loss={beta:g}. Choose one nearer to 1, or bring the "
            "values of X, of any start and of earlier batches to one scale."
        )
