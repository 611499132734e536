"""The outer loop of both solvers: alternating updates with momentum."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance, silent
from skunsup._core.data.blocks import Block, stored_values
from skunsup._core.data.rows import PerBlock, Rows
from skunsup._nmf.objective import FROBENIUS, Objective, Penalty

_WINDOW = 10  # Momentum makes single steps uneven, so progress is judged over this many.


class Factor(NamedTuple):
    """W or Ht. Updates start from `ahead`, to which momentum has carried the last one."""

    ahead: NDArray
    last: NDArray


class Start(NamedTuple):
    codes: PerBlock
    Ht: NDArray


class Estimate(NamedTuple):
    """Components, and how firmly the rows seen so far hold them in place.

    The `evidence` is the Gram matrix of the codes for the Frobenius loss, and otherwise the
    denominator of the multiplicative update. It is all that online learning keeps of the past.
    """

    Ht: NDArray
    evidence: NDArray


class Solver(ABC):
    """Both factors, and an update of them that takes one pass over the rows."""

    evidence: NDArray
    stride = 1  # Steps from one measurement of the objective to the next.

    def __init__(
        self, rows: Rows, start: Start, objective: Objective, past: Estimate | None = None
    ) -> None:
        self.rows, self.objective, self.past = rows, objective, past
        self.size = rows.sum(half_powers, objective.beta)  # The scale of the loss's terms.
        self.codes = rows.states().keep(_at_rest, start.codes)
        self.components = _at_rest(start.Ht)

    @abstractmethod
    def step(self, momentum: float, *, measure: bool) -> float:
        """Update W, then H, and set `evidence`. With `measure`, return the objective."""

    def widen(self) -> None:
        """Go on in float64."""
        self.codes = self.rows.states().keep(_widened, self.codes)
        self.components = _widened(self.components)

    def penalty(self) -> float:
        _, on_codes, on_components = self.objective
        of_codes = self.rows.states().sum(_penalty, self.codes, on_codes)
        return of_codes + on_components.of(self.components.last)

    def estimate(self) -> Estimate:
        return Estimate(self.components.last.copy(), self.evidence)


class Descent(NamedTuple):
    estimate: Estimate
    n_iter: int
    converged: bool


def descend(solver: Solver, tol: float, max_iter: int, advance: Advance = silent) -> Descent:
    """Step until the objective moves by less than `tol` of itself per iteration.

    Momentum grows as in Nesterov's method, and restarts when the objective rises (Ang and Gillis
    2019). The best components that were seen are returned.
    """
    losses: list[float] = []
    lowest, streak, negligible = math.inf, 0, 0.0
    window = _WINDOW // solver.stride + 1
    for n_iter in range(1, max_iter + 1):
        measure = n_iter % solver.stride == 0 or n_iter == max_iter
        loss = solver.step(streak / (streak + 3), measure=measure)
        streak += 1
        advance()
        if not measure:
            continue
        refuse_overflow(loss, solver)
        if loss <= lowest:
            lowest, best = loss, solver.estimate()
        elif loss > losses[-1]:
            streak = 0
        losses.append(loss)
        if tol == 0 or len(losses) < window:
            continue
        negligible = negligible or _negligible(solver, losses[0], tol)
        allowed = _WINDOW * tol * (_reducible(solver, loss) + negligible)
        dtype = solver.components.last.dtype
        rounding = 4 * float(np.finfo(dtype).eps) * solver.size
        if max(losses[-window:]) - min(losses[-window:]) > allowed + rounding:
            continue
        if rounding <= allowed or dtype == np.float64:
            return Descent(best, n_iter, converged=True)
        solver.widen()  # What looks like convergence may be the rounding of float32.
        if abs(losses[0]) < 10 * rounding:  # So may the first loss.
            negligible = 0.0
        losses, lowest = [], math.inf
    return Descent(best, max_iter, converged=False)


def refuse_overflow(loss: float, solver: Solver) -> None:
    if not math.isfinite(loss):
        raise ValueError(
            f"The loss overflowed with beta_loss={solver.objective.beta:g}. Choose one nearer to "
            "1, or bring the values of X, of any start and of earlier batches to one scale."
        )


def _reducible(solver: Solver, loss: float) -> float:
    """On text, most of the squared error is beyond any model, and hides what steps still gain."""
    return abs(min(loss, solver.size - loss) if solver.objective.beta == FROBENIUS else loss)


def _negligible(solver: Solver, first_loss: float, tol: float) -> float:
    """What progress is measured against where the objective sheds a share of itself for ever.

    It does so if X factorises exactly. So does a penalty on one factor alone, as the other grows.
    """
    _, on_codes, on_components = solver.objective
    evadable = solver.penalty() if any(on_codes) != any(on_components) else 0.0
    return _WINDOW * tol * abs(first_loss) + evadable


def half_powers(block: Block, beta: float) -> float:
    """`0.5 * (X ** beta).sum()`, without the missing entries."""
    values = stored_values(block).ravel().astype(np.float64, copy=False)
    total = values @ values if beta == FROBENIUS else np.sum(values if beta == 1 else values**beta)
    return 0.5 * float(np.nansum(values**beta) if np.isnan(total) else total)


def _penalty(W: Factor, penalty: Penalty) -> float:
    return penalty.of(W.last)


def _widened(F: Factor) -> Factor:
    return _at_rest(F.last.astype(np.float64))


def _at_rest(start: NDArray) -> Factor:
    return Factor(np.array(start, order="C"), np.array(start, order="C"))
