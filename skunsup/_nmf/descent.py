"""The outer loop of both solvers: alternating updates with momentum."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.blocks import Block
from skunsup._core.progress import Advance, silent
from skunsup._core.rows import PerBlock, Rows
from skunsup._nmf.objective import Objective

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

    def __init__(
        self, rows: Rows, start: Start, objective: Objective, past: Estimate | None = None
    ) -> None:
        self.rows, self.objective, self.past = rows, objective, past
        self.codes = rows.keep(_at_rest, start.codes)
        self.components = _at_rest(None, start.Ht)

    @abstractmethod
    def step(self, momentum: float) -> tuple[float, Estimate]:
        """Update W, then H. Return the objective and the new components."""


class Descent(NamedTuple):
    estimate: Estimate
    n_iter: int
    converged: bool


def descend(solver: Solver, tol: float, max_iter: int, advance: Advance = silent) -> Descent:
    """Step until the objective falls by less than `tol` of itself per iteration.

    Momentum grows as in Nesterov's method, and is cut back when the objective rises (Ang and
    Gillis 2019). The best components that were seen are returned.
    """
    lowest: list[float] = []
    previous, streak = math.inf, 0
    for n_iter in range(1, max_iter + 1):
        loss, estimate = solver.step(momentum=streak / (streak + 3))
        if not math.isfinite(loss):
            raise ValueError(
                f"The loss overflowed with beta_loss={solver.objective.beta:g}. Choose one nearer "
                "to 1, narrow the range of X, or give a start on the scale of X."
            )
        streak, previous = streak + 1 if loss <= previous else streak // 2, loss
        if not lowest or loss <= lowest[-1]:
            best = estimate
        lowest.append(min([loss, *lowest[-1:]]))
        advance()
        if tol > 0 and n_iter > _WINDOW:
            # Where X factorises exactly, the objective loses a fixed share of itself for ever.
            scale = abs(lowest[-1]) + tol * abs(lowest[0])
            if lowest[-1 - _WINDOW] - lowest[-1] <= _WINDOW * tol * scale:
                return Descent(best, n_iter, converged=True)
    return Descent(best, max_iter, converged=False)


def _at_rest(block: Block, start: NDArray) -> Factor:
    return Factor(np.array(start, order="C"), np.array(start, order="C"))
