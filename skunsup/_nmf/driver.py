"""Fitting: to convergence on a table, or onwards with one more batch."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from skunsup._core.base.progress import Advance
from skunsup._core.data.blocks import Block
from skunsup._core.data.rows import Rows
from skunsup._nmf.coding import Coder
from skunsup._nmf.descent import Descent, Estimate, Factor, Solver, Start, descend, refuse_overflow
from skunsup._nmf.divergence import divergence
from skunsup._nmf.hals import Hals
from skunsup._nmf.multiplicative import Multiplicative
from skunsup._nmf.objective import FROBENIUS, Objective

STEPS_PER_BATCH = 3
_FORGETTING = 5  # A batch's weight grows as this power of the number of rows up to it.


def factorise(
    rows: Rows,
    start: Start,
    objective: Objective,
    *,
    balance: bool,
    tol: float,
    max_iter: int,
    advance: Advance,
) -> Descent:
    """With `balance`, each component ends with the same norm as its codes."""
    solver = _solver(rows, start, objective)
    descent = descend(solver, tol, max_iter, advance)
    if not balance:
        return descent
    Ht, evidence = descent.estimate
    left, right = np.sqrt(rows.states().sum(_last_squares, solver.codes)), np.sqrt(_squares(Ht))
    scale = np.sqrt(left / np.where(right > 0, right, np.inf))
    inverse = 1 / np.where(scale > 0, scale, np.inf)
    evidence = evidence * (np.outer(inverse, inverse) if objective.beta == FROBENIUS else inverse)
    return descent._replace(estimate=Estimate(Ht * scale, evidence))


def learn_batch(
    rows: Rows, past: Estimate, n_seen: int, coder: Coder, objective: Objective
) -> Estimate:
    """Online learning (Mairal et al. 2010; Lefèvre, Bach and Févotte 2011).

    The earlier rows stand in the objective as a pull towards their components. Their codes came
    from worse components than today's, so that pull fades.
    """
    kept = (n_seen / (n_seen + rows.shape[0])) ** _FORGETTING
    start = Start(rows.keep(coder), past.Ht.astype(rows.dtype))
    solver = _solver(rows, start, objective, Estimate(past.Ht, kept * past.evidence))
    for step in range(STEPS_PER_BATCH):
        refuse_overflow(solver.step(0.0, measure=step == 0), solver)
    return solver.estimate()


def reordered(estimate: Estimate, order: NDArray, beta: float) -> Estimate:
    evidence = estimate.evidence[:, order]
    return Estimate(estimate.Ht[:, order], evidence[order] if beta == FROBENIUS else evidence)


class Summary(NamedTuple):
    error: float  # The square root of twice the loss.
    energies: NDArray  # The norm of each component's part of W @ H, in the working unit.


def summarise(rows: Rows, W: Any, H: NDArray, beta: float, unit: float) -> Summary:
    """Of factors in the unit of X, whose `rows` are in the working `unit`."""
    H = H.astype(np.float64) / math.sqrt(unit)
    loss, squares = rows.sum(_loss_and_squares, rows.split(W), H, beta, math.sqrt(unit))
    error = math.sqrt(2 * loss) * np.float64(unit) ** (beta / 2)
    return Summary(float(error), np.sqrt(squares * _squares(H.T)))


def _solver(rows: Rows, start: Start, objective: Objective, past: Estimate | None = None) -> Solver:
    return (Hals if objective.beta == FROBENIUS else Multiplicative)(rows, start, objective, past)


def _squares(F: NDArray) -> NDArray:
    return np.einsum("ij,ij->j", F, F, dtype=np.float64)


def _last_squares(W: Factor) -> NDArray:
    return _squares(W.last)


def _loss_and_squares(
    block: Block, W: NDArray, H: NDArray, beta: float, scale: float
) -> tuple[float, NDArray]:
    W = W.astype(np.float64) / scale
    return divergence(block, W, H, beta), _squares(W)
